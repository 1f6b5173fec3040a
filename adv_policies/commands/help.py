"""Help, from the signatures and docstrings of the functions behind the commands. They are parsed, not imported."""

import ast
import re
import textwrap
from importlib.resources import files

COMMANDS = ("attack", "harden", "selfplay", "score", "video", "zoo")

OVERVIEW = """\
Find the opponent that breaks a reinforcement-learning policy.

Usage: adv-policies COMMAND [print_config] [with KEY=VALUE ... CONFIG.yaml ...] [Sacred's options]

Commands:
{commands}

Start with:
  adv-policies attack with game=YouShallNotPassHumans-v0 minutes=5 out=runs/first

`adv-policies COMMAND --help` lists a command's keys. The same command with the same out resumes a run.
Exit status: 0 done, 2 a mistake in what was given, 3 a crash, 130 interrupted."""

COMMAND = """\
{summary}

Usage: adv-policies {name} [print_config] [with KEY=VALUE ... CONFIG.yaml ...] [Sacred's options]

Keys:
{keys}

print_config shows the settings and stops. Sacred's observers work too, such as -F FOLDER."""


def overview() -> str:
    summaries = {name: _docstring(_function(name))[0] for name in COMMANDS}
    return OVERVIEW.format(commands="\n".join(f"  {name:10}{summary}" for name, summary in summaries.items()))


def command_help(name: str) -> str:
    function = _function(name)
    summary, descriptions = _docstring(function)
    lines = []
    for argument, default in zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True):
        key, text = argument.arg, descriptions[argument.arg]
        if default is None:
            text = f"Required. {text}"
        elif (value := ast.literal_eval(default)) is not None:
            key += "=" + (",".join(value) if isinstance(value, tuple) else str(value))
        lines.append(textwrap.fill(text, 100, initial_indent=f"  {key:22}", subsequent_indent=" " * 24))
    return COMMAND.format(summary=summary, name=name, keys="\n".join(lines))


def _function(name: str) -> ast.FunctionDef:
    module = ast.parse((files("adv_policies") / "workflows" / f"{name}.py").read_text(encoding="utf-8"))
    return next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name)


def _docstring(function: ast.FunctionDef) -> tuple[str, dict[str, str]]:
    """The summary, and what is said of each argument."""
    summary, arguments = (ast.get_docstring(function) or "").split("\n\nArgs:")
    _, *pieces = re.split(r"\n {4}(\w+): ", arguments)
    return summary, {key: " ".join(text.split()) for key, text in zip(pieces[::2], pieces[1::2], strict=True)}
