"""Builds `--help` from the signatures and docstrings in `api/`. It parses them, because importing them is slow."""

import ast
import re
import textwrap
from importlib.resources import files

COMMANDS = (
    "audit",
    "attack",
    "analyze",
    "harden",
    "selfplay",
    "score",
    "video",
    "export",
    *(f"perturb {kind}" for kind in ("images", "table", "text", "audio")),
    "sweep",
    "zoo",
)

KEYS = {
    "GameKeys": "policies/seating.py",
    "VictimKeys": "policies/seating.py",
    "ThreatKeys": "threats/keys.py",
    "DisturbanceKeys": "threats/keys.py",
    "EditKeys": "api/editing.py",
}
"""The module that defines and describes each `TypedDict` of keys that several commands take."""

OVERVIEW = """\
Find the opponent that breaks a reinforcement-learning policy.

Usage: adv-policies COMMAND [print_config] [with KEY=VALUE ... CONFIG.yaml ...] [Sacred's options]

Commands:
{commands}

Start with:
  adv-policies attack with game=YouShallNotPassHumans-v0 minutes=5 out=runs/first

`adv-policies COMMAND --help` lists a command's keys. The same command with the same out resumes a run.
Exit status: 0 done, 1 a failed audit, 2 a mistake in what was given, 3 a crash, 130 interrupted."""

COMMAND = """\
{summary}

Usage: adv-policies {name} [print_config] [with KEY=VALUE ... CONFIG.yaml ...] [Sacred's options]

Keys:
{keys}

print_config shows the settings and stops. Sacred's observers work too, such as -F FOLDER."""


def overview() -> str:
    summaries = {name: _docstring(_function(name))[0] for name in COMMANDS}
    return OVERVIEW.format(commands="\n".join(f"  {name:16}{summary}" for name, summary in summaries.items()))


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
        lines.append(_entry(key, text))
    if function.args.kwarg and isinstance(unpacked := function.args.kwarg.annotation, ast.Subscript):
        lines += _shared_keys(ast.unparse(unpacked.slice))
    return COMMAND.format(summary=summary, name=name, keys="\n".join(lines))


def _shared_keys(name: str) -> list[str]:
    """Returns the help lines for a `TypedDict` of keys that several commands take, after those for its base classes."""
    if name == "TypedDict":
        return []
    keys = next(x for x in _parsed(KEYS[name]) if isinstance(x, ast.ClassDef) and x.name == name)
    title, descriptions = _docstring(keys)
    inherited = [line for base in keys.bases for line in _shared_keys(ast.unparse(base))]
    return [*inherited, "", title, *(_entry(*pair) for pair in descriptions.items())]


def _entry(key: str, text: str) -> str:
    return textwrap.fill(text, 100, initial_indent=f"  {key:22}  ", subsequent_indent=" " * 26)


def _function(command: str) -> ast.FunctionDef:
    name = command.replace(" ", "_")
    return next(x for x in _parsed(f"api/{name}.py") if isinstance(x, ast.FunctionDef) and x.name == name)


def _parsed(module: str) -> list[ast.stmt]:
    return ast.parse((files("adv_policies") / module).read_text(encoding="utf-8")).body


def _docstring(function: ast.FunctionDef | ast.ClassDef) -> tuple[str, dict[str, str]]:
    """Returns the summary of a docstring, and the description of each argument under `Args:`."""
    summary, arguments = (ast.get_docstring(function) or "").split("\n\nArgs:")
    _, *pieces = re.split(r"\n {4}(\w+): ", arguments)
    return summary, {key: " ".join(text.split()) for key, text in zip(pieces[::2], pieces[1::2], strict=True)}
