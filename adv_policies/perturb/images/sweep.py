"""Attacks images at increasing values of `eps`, in parts that can be resumed, and saves the results and figures."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from filelock import FileLock
from torch import Tensor

from adv_policies.perturb import presets
from adv_policies.perturb.adapters import Model, has_gradient
from adv_policies.perturb.driver import Result
from adv_policies.perturb.evaluation import masked_gradient_signs, unbounded, worst_case
from adv_policies.perturb.images.classifier import ImageClassifier, Part
from adv_policies.perturb.images.figures import Example, plot_accuracy, plot_examples, save_picture
from adv_policies.perturb.images.records import RECORDS_FILE, saved_pictures, write_records
from adv_policies.perturb.problem import Options, Problem
from adv_policies.perturb.spaces import ROUNDING, Norm
from adv_policies.runs.folder import LOCK, RunFolder
from adv_policies.runs.progress import Report, say, within
from adv_policies.runs.shards import Shard, ShardedWork

Method = Literal["ensemble", "fgsm", "pgd", "apgd", "deepfool", "square", "transfer"]

EXAMPLES = 6
MARGIN_TOLERANCE = 0.01
"""How far margins may differ on resuming, as a share of the largest, since another device rounds differently."""
ACCURACY_TOLERANCE = 0.4
"""How far a random model's accuracy on one image may differ. Chance exceeds this less than once in ten million."""


def margins_of(problem: Problem) -> list[float]:
    """Returns each original's margin, or a random model's accuracy on it. These reveal a change in the model."""
    return (problem.objective.clean_accuracy if problem.is_random else problem.objective.margins).tolist()


@dataclass(frozen=True)
class AttackConfig:
    method: Method
    norm: Norm
    levels: int | None
    steps: int
    restarts: int
    queries: int
    target: int | None
    seed: int


@dataclass(frozen=True)
class Sweep:
    """Runs an attack at each limit. An image that is broken at one limit counts as broken at all larger limits.

    A random model can be wrong more or less often, so an image is attacked until that model is always wrong.
    """

    run: RunFolder
    classifier: ImageClassifier
    plan: AttackConfig
    limits: Sequence[float]
    surrogate: Model | None
    margins: Mapping[int, list[float]]
    """The result of `margins_of` for each part, keyed by the index of the part's first image."""

    def work(self, shard: Shard | None, settings: Mapping[str, Any]) -> dict[str, Any]:
        parts = ShardedWork(self.run, [f"pictures from {first}" for first in self.classifier.part_starts])
        with FileLock(self.run.path / LOCK):
            for name, first in zip(parts.names, self.classifier.part_starts, strict=True):
                file = self.run.part_file(name)
                if file.exists() and (reason := self._stale_reason(self.run.remember(name, dict), first)):
                    say(f"The {name} are attacked again, because {reason}.")
                    file.unlink()
        parts.work(shard, self.classifier.parts(), self._attack_part)
        return parts.finish(lambda found: {**settings, **self._summarise(found)})

    def _stale_reason(self, found: Mapping[str, Any], first: int) -> str | None:
        """Returns why a part that an interrupted run finished cannot be kept."""
        for name in saved_pictures(found["records"]):
            if not (self.run.path / name).exists():
                return f"{self.run.path / name} is missing"
        if not self.run.uses_code:
            return None
        now, then, is_random = np.array(self.margins[first]), found.get("margins", np.nan), self.classifier.is_random
        tolerance = ACCURACY_TOLERANCE if is_random else MARGIN_TOLERANCE * np.abs(now).max()
        is_same = is_random == ("losses" in found) and np.allclose(then, now, 0, tolerance)
        return None if is_same else "the model may have changed"

    def _summarise(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        path, total, pictures = self.run.path, len(self.classifier.pictures.names), self.classifier.parts()
        broken_at, losses, examples, counts = list[float](), list[Sequence[float]](), list[Example](), Counter[str]()

        def records() -> Iterator[Mapping[str, Any]]:
            for found in parts:
                counts.update(found["counts"])
                broken = {row: record for row, record in enumerate(found["records"]) if record["adversarial"]}
                broken_at.extend(record["eps"] for record in broken.values())
                losses.extend(found.get("losses", [(record["eps"], 1) for record in broken.values()]))
                if len(examples) < EXAMPLES:
                    x = next(pictures).x
                    examples.extend(
                        Example(x[row].clone(), path / record["adversarial"], record["label"], record["prediction"])
                        for row, record in islice(broken.items(), EXAMPLES - len(examples))
                    )
                yield from found["records"]

        write_records(path, records())
        limits = self.limits if math.inf not in self.limits else np.quantile(broken_at or [0], np.arange(1, 9) / 8)
        sweep: list[dict[str, Any]] = []
        for limit in dict.fromkeys(map(float, limits)):
            successes = sum(eps <= limit + ROUNDING for eps in broken_at)
            correct = round(counts["correct"] - sum(lost for eps, lost in losses if eps <= limit + ROUNDING), 2)
            sweep.append({"eps": limit, "successes": successes, "accuracy": correct / total})
        plot_accuracy(path / "accuracy.png", counts["correct"] / total, sweep, self.plan.norm)
        if examples:
            plot_examples(path / "examples.png", examples)
        signs = masked_gradient_signs(counts, has_gradient(self.classifier.model))
        return {
            "images": total,
            "clean_accuracy": counts["correct"] / total,
            "samples": counts["samples"],
            "successes": len(broken_at),
            "sweep": sweep,
            "masked_gradients": signs if self.plan.method == "ensemble" else None,
            "random": self.classifier.is_random,
            "records": RECORDS_FILE,
            "figures": ["accuracy.png", *["examples.png"] * bool(examples)],
        }

    def _attack_part(self, part: Part, report: Report) -> dict[str, Any]:
        classifier, (first, x, y), seeks_nearest = self.classifier, part, self.plan.method == "deepfool"
        clean = (judge := classifier.clean_problem(part, self.plan.target)).objective
        names, classes = classifier.pictures.names[first : first + len(x)], classifier.classes
        records: list[dict[str, Any]] = [
            {"image": name, "label": classes[label], "prediction": classes[prediction], "adversarial": None}
            for name, label, prediction in zip(names, y.tolist(), clean.predictions.tolist(), strict=True)
        ]
        left, unbroken = clean.worth_searching.nonzero().ravel(), clean.worth_attacking.clone()
        counts, accuracy, losses = Counter(samples=int(unbroken.sum())), clean.clean_accuracy.clone(), []
        for name in names:  # An interrupted run may have left files from this part.
            (self.run.path / self._file_of(name)).unlink(missing_ok=True)
        # DeepFool finds each picture's own limit in a single run.
        for limit in self.limits[-1:] if seeks_nearest else self.limits:
            if not len(left):
                break
            share = 1 / len(self.limits)
            progress = within(report, self.limits.index(limit) * share, share, f"eps {limit:.3g}")
            progress(0, self.plan.method)
            result = self._attack(x[left], y[left], limit, counts, progress)
            needed = result.distance.tolist() if seeks_nearest else [limit] * len(left)
            success = result.success & unbroken[left] & ((result.distance <= limit + ROUNDING) | (not seeks_nearest))
            predictions = judge.wrong_classes(result.adversarial, left)
            for index in success.nonzero().ravel().tolist():
                record = records[left[index]]
                record["adversarial"], record["eps"] = self._file_of(record["image"]), needed[index]
                record |= {"prediction": classes[predictions[index]], "distance": float(result.distance[index])}
                save_picture(self.run.path / record["adversarial"], result.adversarial[index])
            now = judge.accuracy(result.adversarial, left) if classifier.is_random else (~success).float()
            losses += [(eps, round(n, 2)) for eps, n in zip(needed, (accuracy[left] - now).tolist(), strict=True) if n]
            accuracy[left], unbroken[left[success]] = now, False
            left = left[now > 0]
        found = {"records": records, "counts": {**counts, "correct": clean.correct_count}}
        return found | {"margins": self.margins[first]} | ({"losses": losses} if classifier.is_random else {})

    def _file_of(self, name: str) -> str:
        return f"images/{name}.{'png' if self.plan.levels else 'npy'}"

    def _attack(self, x: Tensor, y: Tensor, eps: float, counts: Counter[str], report: Report) -> Result:
        plan, model = self.plan, self.classifier.model
        options = self.classifier.options | Options(norm=plan.norm, levels=plan.levels, target=plan.target)
        match plan.method:
            case "fgsm":
                return presets.fgsm(model, x, y, eps, **options)
            case "pgd":
                return presets.pgd(model, x, y, eps, plan.steps, restarts=plan.restarts, **options)
            case "apgd":
                return presets.apgd(model, x, y, eps, plan.steps, restarts=plan.restarts, **options)
            case "deepfool":
                return presets.deepfool(model, x, y, plan.steps, **options)
            case "square":
                return presets.square(model, x, y, eps, plan.queries, **options)
            case "transfer":
                return presets.transfer(model, x, y, eps, self.surrogate, plan.steps, **options)
        problem = Problem(model, x, y, eps, options)
        result, broken_by = worst_case(problem, plan.steps, plan.queries, self.surrogate, report)
        counts.update(broken_by)
        counts.update(unbounded(problem, plan.steps) if eps == self.limits[0] else {})
        return result
