"""Writes the report as one self-contained HTML file with no scripts, from the result and the videos alone."""

import json
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from adv_policies.evaluation.criterion import criterion_of, number
from adv_policies.evaluation.roles import title
from adv_policies.reporting.report.plots import plots
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder, versions
from adv_policies.runs.progress import say

REPORT_FILE = "report.html"


def finish_with_report(run: RunFolder, result: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    whole = {"report": REPORT_FILE, **result, **settings}
    _write(run, whole, settings)
    return run.finish(whole)


def finished_with_report(run: RunFolder, settings: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the result if the run has finished, and writes its report again if that is missing."""
    if result := run.result():
        say(f"{run.path} has finished already.")
        if not (run.path / REPORT_FILE).exists():
            _write(run, result | {"videos": [x for x in result["videos"] if (run.path / x["file"]).exists()]}, settings)
    return result


def _write(run: RunFolder, whole: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    templates = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["role"] = title
    templates.globals.update(criterion=criterion_of(whole), number=number)
    page = templates.get_template("page.html").render(
        result=whole,
        plots={name: _embedded(svg, "image/svg+xml") for name, svg in plots(whole).items()},
        videos={x["file"]: _embedded((run.path / x["file"]).read_bytes(), "video/mp4") for x in whole["videos"]},
        settings=json.dumps(settings, indent=1),
        versions=versions(),
    )
    with replacing(run.path / REPORT_FILE) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
