"""How much accuracy a classifier of pictures keeps as an attack is allowed more."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from adv_policies.perturb.adapters import Estimator, Model, has_gradient
from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.images import demonstration
from adv_policies.perturb.images.classifier import ImageClassifier
from adv_policies.perturb.images.fitting import Wishes, fitted, fitted_to
from adv_policies.perturb.images.published import Published, published
from adv_policies.perturb.images.reading import open_pictures
from adv_policies.perturb.images.records import RECORDS_FILE, read_records, saved_pictures
from adv_policies.perturb.images.sweep import Method, Plan, Sweep, margins_of
from adv_policies.perturb.models import wrapped
from adv_policies.perturb.pipelines import ImagePipeline, with_its_processor
from adv_policies.perturb.problem import NEED_NO_GRADIENT, NO_GRADIENT, Options
from adv_policies.perturb.spaces import Ball, Norm
from adv_policies.runs.archive import sha256
from adv_policies.runs.devices import AUTO, Device
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import check_writable
from adv_policies.runs.folder import claim
from adv_policies.runs.naming import CODE, resolve, weights_checksum
from adv_policies.runs.progress import progress, say
from adv_policies.runs.settings import CommaSeparated, Count, Positive, Ratio, Seed, Weight, checked
from adv_policies.runs.shards import Shard, idle

USUAL_EPS = {"linf": tuple(levels / 255 for levels in (1, 2, 4, 8)), "l2": (0.25, 0.5, 1, 2)}
USUAL_STEPS = {"ensemble": 100, "fgsm": 1, "pgd": 20, "apgd": 100, "deepfool": 50, "square": 0, "transfer": 20}
METHODS_THAT_USE = {
    "steps": ("ensemble", "pgd", "apgd", "deepfool", "transfer"),
    "restarts": ("pgd", "apgd"),
    "queries": ("ensemble", "square"),
    "surrogate": ("ensemble", "transfer"),
}
CLEARLY_BETTER = 0.1

ActionLimits = Annotated[tuple[Annotated[Weight, Ratio], ...], Field(min_length=1, max_length=64), CommaSeparated]
Size = Annotated[tuple[Annotated[Count, Field(le=8192)], ...], Field(min_length=1, max_length=2), CommaSeparated]


@checked
def perturb_images(
    *,
    model: Any = None,
    data: Path | None = None,
    method: Method = "ensemble",
    eps: ActionLimits | None = None,
    norm: Norm | None = None,
    target: str | int | None = None,
    steps: Count | None = None,
    restarts: Count | None = None,
    queries: Count | None = None,
    surrogate: Any = None,
    grid: bool = True,
    size: Size | None = None,
    channels: Count | None = None,
    pixel_max: Positive | None = None,
    classes: Annotated[tuple[str | int, ...], CommaSeparated] | None = None,
    outputs: Outputs | None = None,
    random: bool | None = None,
    device: Device = "auto",
    shard: Shard | None = None,
    seed: Seed = 0,
    out: Path | None = None,
) -> dict[str, Any]:
    """Edit pictures, within a limit, until a classifier gets them wrong.

    Args:
        model: A timm name, or module:attribute: a torch module or function from (rows, channels, height, width)
            pixels of 0 to 1, which does its own normalisation; a transformers model or pipeline; or a scikit-learn
            classifier. With none, a small demonstration runs.
        data: A folder of class folders, or an .npz file with x and y.
        method: ensemble, which also checks for masked gradients; or fgsm, pgd, apgd, deepfool, square or transfer.
        eps: The limits to sweep, such as 2/255,8/255. By default 1, 2, 4 and 8 levels in linf, and 0.25 to 2 in l2.
            For deepfool, none.
        norm: linf or l2. By default linf, but l2 for deepfool.
        target: The class to reach. By default any wrong one.
        steps: Of each gradient attack. By default 100 for APGD, 50 for deepfool and 20 for pgd and transfer.
        restarts: Of pgd and apgd. By default 1.
        queries: Of Square. By default 5,000, and 300 in the demonstration.
        surrogate: Another model with the same inputs and classes, for transfer. The ensemble uses it too.
        grid: Keep to the 256 levels of a PNG. With false, the results are saved as .npy.
        size: Resize and crop to this: a side, or height,width. By default the pictures must be of one size.
        channels: 1 or 3. By default what the model's first convolution takes.
        pixel_max: The value of a white pixel as the model takes it, such as 255. By default 1. It does not scale eps.
        classes: The labels, in the model's order. By default its own classes attribute, or the folders sorted.
        outputs: logits or probabilities, for a model whose one output is always from 0 to 1.
        random: Whether the model's answers vary, so that it is judged over repeated queries. By default it is tested.
        device: Where the model runs, such as cpu or cuda:1. With auto, your model runs where its weights are, a
            function on the CPU, and a timm model on a GPU if there is one.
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
    given = {"steps": steps, "restarts": restarts, "queries": queries, "surrogate": surrogate}
    for key, methods in METHODS_THAT_USE.items():
        if given[key] is not None and method not in methods:
            raise UserError(f"{key} has no effect with method={method}. It is for {', '.join(methods)}.")
    if channels not in (None, 1, 3):
        raise UserError(f"channels cannot be {channels}. Pictures have 1 or 3.")
    if data is None and norm == "linf" and method != "deepfool":
        eps = eps or demonstration.EPS
    limits, levels = (
        sorted(set(eps or ([math.inf] if method == "deepfool" else USUAL_EPS[norm]))),
        255 if grid else None,
    )
    for limit in limits:
        Ball(limit, norm, levels=levels)
        if norm == "linf" and 1 < limit < math.inf:
            raise UserError(f"eps is {limit:g}, and pixels run from 0 to 1. Did you mean {limit:g}/255?")
    check_writable(out)

    classifier: Model | Published
    if data is None:
        (classifier, pictures), name = demonstration.demonstration(), "demonstration"
    else:
        pictures, (classifier, name) = open_pictures(data.expanduser()), _model("model", model, device)
    wishes = Wishes(size, channels, pixel_max, device)
    _refuse_what_the_model_settles(classifier, wishes, grid, surrogate is not None)
    subject = ImageClassifier.of(
        classifier, pictures, wishes, classes, Options(outputs=outputs, random=random, seed=seed)
    )
    if not has_gradient(subject.model) and surrogate is None:
        if method not in ("ensemble", "square"):
            raise UserError(f"{NO_GRADIENT.format(kind='model')} {NEED_NO_GRADIENT}")
        if steps:
            raise UserError("steps has no effect, because the model gives no gradient. Give queries, or a surrogate.")
    stand_in, stand_in_name = (None, None) if surrogate is None else _surrogate(surrogate, subject, wishes)
    aim = None if target is None else subject.number(str(target))
    queries = queries or (5000 if data else demonstration.QUERIES)
    plan = Plan(method, norm, levels, steps or USUAL_STEPS[method], restarts or 1, queries, aim, seed)

    clean = _clean_pass(subject)
    if isinstance(classifier, Estimator) and pixel_max is None:
        _check_scale(classifier, subject, wishes, clean.accuracy)
    say(f"Clean accuracy: {clean.accuracy:.1%} of {len(pictures.names):,} pictures")
    settings = {
        "model": name,
        "data": data and str(data),
        "surrogate": stand_in_name,
        "threat": "input",
        **asdict(plan),
        "eps": None if math.inf in limits else limits,
        "shape": subject.fitted.shape,
        "classes": subject.classes,
        **{key: value for key, value in {"pixel_max": pixel_max, "random": random}.items() if value is not None},
    }
    checksums = {
        "model": _mark(model) + clean.checksum,
        "data": pictures.checksum(),
        "surrogate": None if stand_in is None else _mark(surrogate) + weights_checksum(stand_in),
    }
    if outcome := idle(shard, len(subject.firsts)):
        return outcome

    with claim(out, "perturb images", settings | {"checksums": checksums}, shared=True) as run:
        saved = saved_pictures(read_records(run.path)) if run.result() and (run.path / RECORDS_FILE).exists() else []
        if finished := run.finished(RECORDS_FILE, *saved):
            return finished
        return Sweep(run, subject, plan, limits, stand_in, clean.margins).work(shard, settings)


def _is_published(given: Any) -> bool:
    return isinstance(given, str) and ":" not in given and not given.endswith((".py", ".pt", ".pth"))


def _mark(given: Any) -> str:
    return "" if given is None or _is_published(given) else CODE


def _model(kind: str, given: Any, device: str) -> tuple[Model | Published, str]:
    if _is_published(given):
        return published(given, device), given
    value, name = resolve(kind, given)
    return wrapped(with_its_processor(value), kind), name


def _refuse_what_the_model_settles(model: Model | Published, wishes: Wishes, grid: bool, has_surrogate: bool) -> None:
    if isinstance(model, Published) and (wishes.size or wishes.channels or wishes.pixel_max):
        raise UserError("A timm model has its own size, channels and pixel_max. Leave them out.")
    if isinstance(model, ImagePipeline) and (wishes.pixel_max or not grid):
        raise UserError("An image processor is given 8-bit pictures, so pixel_max and grid=false have no effect.")
    if isinstance(model, Estimator) and wishes.device not in (AUTO, "cpu") and not has_surrogate:
        raise UserError("device has no effect on a scikit-learn classifier.")


def _surrogate(given: Any, subject: ImageClassifier, wishes: Wishes) -> tuple[Model, str]:
    """Returns the surrogate, ready to run beside the model, and its name."""
    wishes, part = replace(wishes, device=str(subject.fitted.device)), next(subject.parts())
    model, name = _model("surrogate", given, wishes.device)
    if isinstance(model, Published | ImagePipeline):
        model, wishes = model.model if isinstance(model, Published) else model, replace(wishes, pixel_max=None)
    ready = fitted_to(model, part.x[:2], subject.pictures, wishes, "surrogate").model
    subject.unattacked(part).stand_in(ready)
    return ready, name


class _CleanPass(NamedTuple):
    accuracy: float
    checksum: str
    """It covers the model's weights, and its classes for the pictures unless they are random."""
    margins: dict[int, list[float]]


def _clean_pass(subject: ImageClassifier) -> _CleanPass:
    """Reads and classifies every picture before the long work starts."""
    correct, answers, margins, total = 0.0, weights_checksum(subject.model), {}, len(subject.pictures.names)
    with progress("Classifying") as report:
        for part in subject.parts():
            report(part.first / total, f"{part.first:,} pictures")
            found = (problem := subject.unattacked(part)).objective
            correct, margins[part.first] = correct + found.correct_count, margins_of(problem)
            if not subject.is_random:
                answers = sha256(answers.encode() + found.predictions.numpy(force=True).tobytes())
    return _CleanPass(correct / total, answers, margins)


def _check_scale(model: Estimator, subject: ImageClassifier, wishes: Wishes, accuracy: float) -> None:
    """An estimator is often fitted on raw bytes, and takes other numbers without complaint."""
    on_bytes = replace(subject, fitted=fitted(model, subject.pictures, replace(wishes, pixel_max=255)))
    if (other := _clean_pass(on_bytes).accuracy) > accuracy + CLEARLY_BETTER:
        raise UserError(
            f"The model is right about {other:.0%} of the pictures with pixels from 0 to 255, and {accuracy:.0%} with "
            "pixels from 0 to 1. Give pixel_max=255 or pixel_max=1, whichever it was fitted on."
        )
