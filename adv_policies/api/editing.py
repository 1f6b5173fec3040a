"""The keys and the run that `perturb table` and `perturb text` share."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypedDict

import numpy as np

from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.discrete.problem import RANKINGS, MaxEdits, Method, Problem, Queries, Settings
from adv_policies.perturb.discrete.records import Records
from adv_policies.perturb.tables.attack import RECORDS_FILE, TableAttack
from adv_policies.perturb.tables.models import load_model
from adv_policies.perturb.tables.table import Table
from adv_policies.runs.archive import sha256
from adv_policies.runs.devices import Device
from adv_policies.runs.errors import UserError, unknown
from adv_policies.runs.folder import claim
from adv_policies.runs.naming import CODE, resolve_function
from adv_policies.runs.progress import say
from adv_policies.runs.settings import CommaSeparated, Count, Positive, Seed, validate
from adv_policies.runs.shards import Shard, idle


class EditKeys(TypedDict, total=False):
    """For the search:

    Args:
        max_edits: The most edits to one input. By default 2.
        method: The search: beam, which is the default, exhaustive or annealing.
        width: The width of the beam. By default as wide as queries allows, and at least 5.
        queries: For one input: the most candidates in each step of the beam, or steps of annealing. By default 10,000.
        ranking: Which candidates the beam asks the model about. brute_force, the default, asks about all. random,
            lookup, learned or a cheaper model of the same task ranks them first.
        shortlist: How many of the top-ranked candidates the model is asked about in each step. By default 5.
        seconds: The time limit of annealing for each input. By default 0.1.
        target: The class to reach. By default any wrong one.
        target_features: A .npy file of features to get near, with a row for each input or one for all. Or gradient,
            to take them from a gradient attack on a torch model.
        features: A module:function that turns a batch of inputs into what the model takes.
        constraint: A module:function that is given the edited inputs and their originals, and says which are allowed.
        classes: The labels, in the model's order. By default its classes_, or the labels sorted.
        outputs: Give logits for a model whose one output is a logit although it always lies from 0 to 1.
        random: Whether the model's answers vary, so that it is judged over repeated queries. By default it is tested.
        batch_size: The most inputs in one call of the model. For texts, by default 32 for a torch or transformers
            model, 1,024 for scikit-learn and 128 for any other. For rows, 1,024 for torch and 16,384 for any other.
        device: Where a torch or transformers model runs, such as cpu or cuda:1. By default where its weights are.
        rows: Attack only this many rows, from the top.
        shard: With i/n, do only this share of the work, beside other jobs with the same out.
        seed: The same seed gives the same result, unless annealing runs out of time. By default 0.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named after
            the settings.
    """

    max_edits: MaxEdits
    method: Method
    width: Count
    queries: Queries
    ranking: Any
    shortlist: Count
    seconds: Positive
    target: str | int | float | bool
    target_features: Any
    features: Any
    constraint: Any
    classes: Annotated[tuple[Any, ...], CommaSeparated]
    outputs: Outputs
    random: bool
    batch_size: Count
    device: Device
    rows: Count
    shard: Shard
    seed: Seed
    out: Path


def run_edits(
    command: str,
    model: tuple[Any, str, str],
    table: Table,
    records: Records,
    columns: Mapping[str, int],
    described: Mapping[str, Any],
    keys: EditKeys,
) -> dict[str, Any]:
    """Runs or resumes the attack. `described` holds the command's own settings to record, among them the `label`."""
    given: dict[str, Any] = {key: value for key, value in keys.items() if key in Settings.model_fields}
    names, checksums = _load_code_and_files(given)
    settings, labels = validate(Settings, given), table.frame[described["label"]]
    lines = table.lines(min(keys.get("rows", len(labels)), len(labels)))
    problem = Problem.of(model[0], records, labels.tolist(), settings, keys.get("rows"), table.storable)
    say(f"Clean accuracy: {problem.clean_accuracy:.1%} of {len(lines):,} rows")

    checksums |= {"data": table.checksum, "model": f"{model[2]} {_behaviour(problem)}"}
    checksums |= {"constraint": CODE + sha256(problem.allowed_edits())} if settings.constraint else {}
    # A run can resume with a smaller batch or on another device.
    chosen = {key: value for key, value in settings if key not in ("random", "batch_size", "device")}
    recorded = {"model": model[1], "threat": "input", **described, **chosen, **names, "rows": len(lines)}
    recorded |= {"random": True} if problem.is_random else {}
    recorded["checksums"] = described.get("checksums", {}) | checksums
    if outcome := idle(keys.get("shard"), math.ceil(len(problem.records) / problem.part_size)):
        return outcome
    with claim(keys.get("out"), command, recorded, shared=True) as run:
        attack = TableAttack(run, table, problem, columns, lines)
        return run.finished(RECORDS_FILE) or attack.work(keys.get("shard"), recorded)


def _behaviour(problem: Problem) -> str:
    """Returns a checksum of the model's answers. It is coarse, because another machine rounds differently."""
    if problem.is_random:
        return "random"
    clean = problem.goal.clean
    return f"{sha256(clean.argmax(dim=1).numpy().tobytes())} {clean.softmax(dim=1).square().mean():.3g}"


def _load_code_and_files(given: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Replaces the names of functions and files in `given` with what they name. Returns their names and checksums."""
    names, checksums = {}, {}
    for key in given.keys() & {"features", "constraint"}:
        given[key], names[key] = resolve_function(key, given[key])
        checksums[key] = CODE
    if (ranking := given.get("ranking", RANKINGS[0])) not in RANKINGS:
        if isinstance(ranking, str) and not {".", ":"} & set(ranking):
            raise unknown("ranking", ranking, [*RANKINGS, "a model"])
        given["ranking"], names["ranking"], checksums["ranking"] = load_model("ranking", ranking)
    if (wanted := given.get("target_features")) is not None and str(wanted) != "gradient":
        is_file = isinstance(wanted, str | Path)
        try:
            source = np.lib.format.open_memmap(Path(wanted).expanduser(), "r") if is_file else wanted
            array = np.array(source, dtype=float)
        except (OSError, ValueError, TypeError, EOFError) as error:
            raise UserError(f"target_features must be gradient, or a .npy file of numbers: {error}") from error
        given["target_features"], names["target_features"] = array, str(wanted) if is_file else "an array"
        checksums["target_features"] = sha256(array.tobytes())
    return names, checksums
