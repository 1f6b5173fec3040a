"""The `perturb images` command, which measures an image classifier's accuracy as the perturbation limit grows."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from adv_policies.perturb.adapters import Estimator, Model, has_gradient
from adv_policies.perturb.classifiers import Outputs
from adv_policies.perturb.images import demonstration
from adv_policies.perturb.images.classifier import ImageClassifier
from adv_policies.perturb.images.fitting import InputSpec, adapt, adapt_to
from adv_policies.perturb.images.published import TimmModel, published
from adv_policies.perturb.images.reading import open_pictures
from adv_policies.perturb.images.records import RECORDS_FILE, read_records, saved_pictures
from adv_policies.perturb.images.sweep import AttackConfig, Method, Sweep, margins_of
from adv_policies.perturb.models import wrapped
from adv_policies.perturb.pipelines import ImagePipeline, with_image_processor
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

DEFAULT_EPS = {"linf": tuple(levels / 255 for levels in (1, 2, 4, 8)), "l2": (0.25, 0.5, 1, 2)}
DEFAULT_STEPS = {"ensemble": 100, "fgsm": 1, "pgd": 20, "apgd": 100, "deepfool": 50, "square": 0, "transfer": 20}
METHODS_THAT_USE = {
    "steps": ("ensemble", "pgd", "apgd", "deepfool", "transfer"),
    "restarts": ("pgd", "apgd"),
    "queries": ("ensemble", "square"),
    "surrogate": ("ensemble", "transfer"),
}
CLEARLY_BETTER = 0.1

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
            By default deepfool has no limit.
        norm: linf or l2. By default linf, but l2 for deepfool.
        target: The class to reach. By default any wrong class is a success.
        steps: The steps of each gradient attack. By default 100 for APGD, 50 for deepfool, 20 for pgd and transfer.
        restarts: The number of random starts of pgd and apgd. By default 1.
        queries: The number of Square's queries for each picture. By default 5,000, and 300 in the demonstration.
        surrogate: Another model with the same inputs and classes, for transfer. The ensemble uses it too.
        grid: Keep to the 256 levels of a PNG. With false, the results are saved as .npy.
        size: Resize and crop to this: a side, or height,width. By default the pictures must be of one size.
        channels: The number of colour channels, 1 or 3. By default what the model's first convolution takes.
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
    limits = sorted(set(eps or ([math.inf] if method == "deepfool" else DEFAULT_EPS[norm])))
    levels = 255 if grid else None
    for limit in limits:
        Ball(limit, norm, levels=levels)  # The constructor refuses a limit that is not valid.
        if norm == "linf" and 1 < limit < math.inf:
            raise UserError(f"eps is {limit:g}, and pixels run from 0 to 1. Did you mean {limit:g}/255?")
    check_writable(out)

    loaded: Model | TimmModel
    if data is None:
        (loaded, pictures), name = demonstration.demonstration(), "demonstration"
    else:
        pictures, (loaded, name) = open_pictures(data.expanduser()), _load_model("model", model, device)
    spec = InputSpec(size, channels, pixel_max, device)
    _refuse_unused_settings(loaded, spec, grid, surrogate is not None)
    classifier = ImageClassifier.of(loaded, pictures, spec, classes, Options(outputs=outputs, random=random, seed=seed))
    if not has_gradient(classifier.model) and surrogate is None:
        if method not in ("ensemble", "square"):
            raise UserError(f"{NO_GRADIENT.format(kind='model')} {NEED_NO_GRADIENT}")
        if steps:
            raise UserError("steps has no effect, because the model gives no gradient. Give queries, or a surrogate.")
    source_model, source_name = (None, None) if surrogate is None else _load_surrogate(surrogate, classifier, spec)
    target_index = None if target is None else classifier.number(str(target))
    steps, queries = steps or DEFAULT_STEPS[method], queries or (5000 if data else demonstration.QUERIES)
    plan = AttackConfig(method, norm, levels, steps, restarts or 1, queries, target_index, seed)

    clean = _clean_pass(classifier)
    if isinstance(loaded, Estimator) and pixel_max is None:
        _check_scale(loaded, classifier, spec, clean.accuracy)
    say(f"Clean accuracy: {clean.accuracy:.1%} of {len(pictures.names):,} pictures")
    settings = {
        "model": name,
        "data": data and str(data),
        "surrogate": source_name,
        "threat": "input",
        **asdict(plan),
        "eps": None if math.inf in limits else limits,
        "shape": classifier.adapted.shape,
        "classes": classifier.classes,
        **{key: value for key, value in {"pixel_max": pixel_max, "random": random}.items() if value is not None},
    }
    checksums = {
        "model": _code_prefix(model) + clean.checksum,
        "data": pictures.checksum(),
        "surrogate": None if source_model is None else _code_prefix(surrogate) + weights_checksum(source_model),
    }
    if outcome := idle(shard, len(classifier.part_starts)):
        return outcome

    with claim(out, "perturb images", settings | {"checksums": checksums}, shared=True) as run:
        saved = saved_pictures(read_records(run.path)) if run.result() and (run.path / RECORDS_FILE).exists() else []
        if finished := run.finished(RECORDS_FILE, *saved):
            return finished
        return Sweep(run, classifier, plan, limits, source_model, clean.margins).work(shard, settings)


def _is_timm_name(given: Any) -> bool:
    return isinstance(given, str) and ":" not in given and not given.endswith((".py", ".pt", ".pth"))


def _code_prefix(given: Any) -> str:
    """Returns the checksum prefix that marks a model as the user's own code, whose behaviour can change."""
    return "" if given is None or _is_timm_name(given) else CODE


def _load_model(kind: str, given: Any, device: str) -> tuple[Model | TimmModel, str]:
    if _is_timm_name(given):
        return published(given, device), given
    value, name = resolve(kind, given)
    return wrapped(with_image_processor(value), kind), name


def _refuse_unused_settings(model: Model | TimmModel, spec: InputSpec, grid: bool, has_surrogate: bool) -> None:
    if isinstance(model, TimmModel) and (spec.size or spec.channels or spec.pixel_max):
        raise UserError("A timm model has its own size, channels and pixel_max. Leave them out.")
    if isinstance(model, ImagePipeline) and (spec.pixel_max or not grid):
        raise UserError("An image processor is given 8-bit pictures, so pixel_max and grid=false have no effect.")
    if isinstance(model, Estimator) and spec.device not in (AUTO, "cpu") and not has_surrogate:
        raise UserError("device has no effect on a scikit-learn classifier.")


def _load_surrogate(given: Any, classifier: ImageClassifier, spec: InputSpec) -> tuple[Model, str]:
    """Returns the surrogate, ready to run beside the model, and its name."""
    spec, part = replace(spec, device=str(classifier.adapted.device)), next(classifier.parts())
    model, name = _load_model("surrogate", given, spec.device)
    if isinstance(model, TimmModel | ImagePipeline):
        model, spec = model.model if isinstance(model, TimmModel) else model, replace(spec, pixel_max=None)
    ready = adapt_to(model, part.x[:2], classifier.pictures, spec, "surrogate").model
    classifier.clean_problem(part).surrogate_objective(ready)
    return ready, name


class _CleanPass(NamedTuple):
    accuracy: float
    checksum: str
    """A checksum of the model's weights and, unless the model is random, of its predictions."""
    margins: dict[int, list[float]]


def _clean_pass(classifier: ImageClassifier) -> _CleanPass:
    """Reads and classifies every picture before the long work starts."""
    correct, answers, margins, total = 0.0, weights_checksum(classifier.model), {}, len(classifier.pictures.names)
    with progress("Classifying") as report:
        for part in classifier.parts():
            report(part.first / total, f"{part.first:,} pictures")
            found = (problem := classifier.clean_problem(part)).objective
            correct, margins[part.first] = correct + found.correct_count, margins_of(problem)
            if not classifier.is_random:
                answers = sha256(answers.encode() + found.predictions.numpy(force=True).tobytes())
    return _CleanPass(correct / total, answers, margins)


def _check_scale(model: Estimator, classifier: ImageClassifier, spec: InputSpec, accuracy: float) -> None:
    """Raises an error if the estimator is clearly more accurate on pixels from 0 to 255 than from 0 to 1."""
    on_bytes = replace(classifier, adapted=adapt(model, classifier.pictures, replace(spec, pixel_max=255)))
    if (other := _clean_pass(on_bytes).accuracy) > accuracy + CLEARLY_BETTER:
        raise UserError(
            f"The model is right about {other:.0%} of the pictures with pixels from 0 to 255, and {accuracy:.0%} with "
            "pixels from 0 to 1. Give pixel_max=255 or pixel_max=1, whichever it was fitted on."
        )
