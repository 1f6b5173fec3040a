"""How much accuracy a classifier of pictures keeps as an attack is allowed more."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from adv_policies.perturb.classifiers import Classification, Model, Outputs
from adv_policies.perturb.images import demonstration
from adv_policies.perturb.images.published import Published, published
from adv_policies.perturb.images.reading import open_pictures
from adv_policies.perturb.images.subject import Subject
from adv_policies.perturb.images.sweep import RECORDS_FILE, Method, Plan, Sweep
from adv_policies.perturb.spaces import Ball, Norm
from adv_policies.runs.archive import sha256
from adv_policies.runs.errors import UserError
from adv_policies.runs.folder import claim
from adv_policies.runs.naming import CODE, resolve, weights_checksum
from adv_policies.runs.progress import progress, say
from adv_policies.runs.settings import CommaSeparated, Count, Ratio, Seed, Weight, checked
from adv_policies.runs.shards import Shard, idle

USUAL_EPS = {"linf": tuple(levels / 255 for levels in (1, 2, 4, 8)), "l2": (0.25, 0.5, 1, 2)}
USUAL_STEPS = {"ensemble": 100, "fgsm": 1, "pgd": 20, "apgd": 100, "deepfool": 50, "square": 0, "transfer": 20}


Limits = Annotated[tuple[Annotated[Weight, Ratio], ...], Field(min_length=1, max_length=64), CommaSeparated]
Size = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(min_length=1, max_length=2), CommaSeparated]


@checked
def perturb_images(
    *,
    model: Any = None,
    data: Path | None = None,
    method: Method = "ensemble",
    eps: Limits | None = None,
    norm: Norm | None = None,
    target: str | int | None = None,
    steps: Count | None = None,
    restarts: Count = 1,
    queries: Count | None = None,
    surrogate: Any = None,
    grid: bool = True,
    size: Size | None = None,
    channels: Count | None = None,
    classes: Annotated[tuple[str | int, ...], CommaSeparated] | None = None,
    outputs: Outputs | None = None,
    shard: Shard | None = None,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Edit pictures, within a limit, until a classifier gets them wrong.

    Args:
        model: A timm name, or module:attribute: a torch module or function from (rows, channels, height, width)
            pixels of 0 to 1, which does its own normalisation. With none, a small demonstration runs.
        data: A folder of class folders, or an .npz file with x and y.
        method: ensemble, which also checks for masked gradients; or fgsm, pgd, apgd, deepfool, square or transfer.
        eps: The limits to sweep, such as 2/255,8/255. By default 1, 2, 4 and 8 levels in linf, and 0.25 to 2 in l2.
            For deepfool, none.
        norm: linf or l2. By default linf, but l2 for deepfool.
        target: The class to reach. By default any wrong one.
        steps: Of each gradient attack. By default 100 for APGD, 50 for deepfool and 20 for pgd and transfer.
        restarts: Of pgd and apgd.
        queries: Of Square. By default 5,000, and 300 in the demonstration.
        surrogate: Another model with the same inputs and classes, for transfer. The ensemble uses it too.
        grid: Keep to the 256 levels of a PNG. With false, the results are saved as .npy.
        size: Resize and crop to this: a side, or height,width. By default the pictures must be of one size.
        channels: 1 or 3. By default what the model's first convolution takes.
        classes: The labels, in the model's order. By default its own classes attribute, or the folders sorted.
        outputs: logits or probabilities, for a model whose one output is always from 0 to 1.
        shard: i/n. Do only this share of the work, beside other jobs with the same out.
        seed: The same seed gives the same result.
        out: The run's folder. The same command with the same out resumes. By default one under runs/, named
            after the settings.
    """
    norm = norm or ("l2" if method == "deepfool" else "linf")
    if (model is None) != (data is None):
        raise UserError("Give both model and data, or neither for a demonstration.")
    if method == "transfer" and surrogate is None:
        raise UserError("method=transfer needs a surrogate.")
    classifier: Model | Published
    if data is None:
        (classifier, pictures), name = demonstration.demonstration(), "demonstration"
        eps = eps or (demonstration.EPS if norm == "linf" and method != "deepfool" else None)
    else:
        (classifier, name), pictures = _model("model", model), open_pictures(data.expanduser())
    queries = queries or (5000 if data else demonstration.QUERIES)
    subject = Subject.of(classifier, pictures, size, channels, classes, outputs)
    limits = sorted(set(eps or ([math.inf] if method == "deepfool" else USUAL_EPS[norm])))
    stand_in, stand_in_name = (None, None) if surrogate is None else _model("surrogate", surrogate)
    stand_in = stand_in.model if isinstance(stand_in, Published) else stand_in
    aim = None if target is None else subject.number(str(target))
    plan = Plan(method, norm, 255 if grid else None, steps or USUAL_STEPS[method], restarts, queries, aim, seed)
    for limit in limits:
        Ball(limit, norm, levels=plan.levels)
        if norm == "linf" and 1 < limit < math.inf:
            raise UserError(f"eps is {limit:g}, and pixels run from 0 to 1. Did you mean {limit:g}/255?")

    correct, behaviour = _clean_pass(subject)
    say(f"Clean accuracy: {correct / len(pictures.names):.1%} of {len(pictures.names):,} pictures")
    settings = {
        "model": name,
        "data": data and str(data),
        "surrogate": stand_in_name,
        "threat": "input",
        **asdict(plan),
    }
    settings |= {"eps": None if math.inf in limits else limits, "shape": subject.shape, "classes": subject.classes}
    checksums = {
        "model": _mark(model) + behaviour,
        "data": pictures.checksum(),
        "surrogate": None if stand_in is None else _mark(surrogate) + weights_checksum(stand_in),
    }
    if outcome := idle(shard, len(subject.firsts)):
        return outcome

    with claim(out, "perturb images", settings | {"checksums": checksums}, shared=True) as run:
        if finished := run.finished(RECORDS_FILE):
            return finished
        return Sweep(run, subject, plan, limits, stand_in).work(shard, settings)


def _is_published(given: Any) -> bool:
    return isinstance(given, str) and ":" not in given and not given.endswith((".py", ".pt", ".pth"))


def _mark(given: Any) -> str:
    return "" if given is None or _is_published(given) else CODE


def _model(kind: str, given: Any) -> tuple[Model | Published, str]:
    if _is_published(given):
        return published(given), given
    value, name = resolve(kind, given)
    if isinstance(value, type) or not callable(value):
        raise UserError(f"The {kind} {name} must be a torch module or a function of a batch, not a class or a value.")
    return value, name


def _clean_pass(subject: Subject) -> tuple[int, str]:
    """Reads every picture before long work. Returns how many are right, and a checksum of the model and its answers."""
    correct, answers = 0, weights_checksum(subject.model)
    with progress("Classifying") as report:
        for first, x, y in subject.parts():
            report(first / len(subject.pictures.names), f"{first:,} pictures")
            found = Classification.of(subject.model, x, y, outputs=subject.outputs)
            correct += int(found.correct.sum())
            answers = sha256(answers.encode() + found.clean.argmax(dim=1).numpy(force=True).tobytes())
    return correct, answers
