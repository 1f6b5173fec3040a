"""Attacks pictures at rising limits, a part at a time, and keeps what it finds."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from torch import Tensor

from adv_policies.perturb import presets
from adv_policies.perturb.classifiers import Classification, Model
from adv_policies.perturb.driver import Result
from adv_policies.perturb.evaluation import masked_gradient_signs, unbounded, worst_case
from adv_policies.perturb.images.figures import Example, plot_accuracy, plot_examples, save_picture
from adv_policies.perturb.images.subject import Part, Subject
from adv_policies.perturb.spaces import ROUNDING, Norm
from adv_policies.runs.files import replacing
from adv_policies.runs.folder import RunFolder
from adv_policies.runs.progress import Report, within
from adv_policies.runs.shards import Parts, Shard

Method = Literal["ensemble", "fgsm", "pgd", "apgd", "deepfool", "square", "transfer"]

EXAMPLES = 6
RECORDS_FILE = "images.jsonl"


@dataclass(frozen=True)
class Plan:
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
    """A picture that is broken at one limit is broken at all larger ones, and is not attacked again."""

    run: RunFolder
    subject: Subject
    plan: Plan
    limits: Sequence[float]
    surrogate: Model | None

    def work(self, shard: Shard | None, settings: Mapping[str, Any]) -> dict[str, Any]:
        parts = Parts(self.run, [f"pictures from {first}" for first in self.subject.firsts])
        parts.work(shard, self.subject.parts(), self._attack_part)
        return parts.finish(lambda found: {**self._gathered(found), **settings})

    def _gathered(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        path, total, pictures = self.run.path, len(self.subject.pictures.names), self.subject.parts()
        broken_at, examples, counts = list[float](), list[Example](), Counter[str]()
        with replacing(path / RECORDS_FILE) as file, file.open("w") as records:
            for found in parts:
                counts.update(found["counts"])
                records.writelines(f"{json.dumps(record)}\n" for record in found["records"])
                broken = {row: record for row, record in enumerate(found["records"]) if record["adversarial"]}
                broken_at += [record["eps"] for record in broken.values()]
                if len(examples) < EXAMPLES:
                    x = next(pictures).x
                    examples += [
                        Example(x[row].clone(), path / record["adversarial"], record["label"], record["prediction"])
                        for row, record in islice(broken.items(), EXAMPLES - len(examples))
                    ]

        limits = self.limits if math.inf not in self.limits else np.quantile(broken_at or [0], np.arange(1, 9) / 8)
        successes = {limit: sum(eps <= limit + ROUNDING for eps in broken_at) for limit in map(float, limits)}
        sweep = [
            {"eps": eps, "successes": n, "accuracy": (counts["correct"] - n) / total} for eps, n in successes.items()
        ]
        plot_accuracy(path / "accuracy.png", counts["correct"] / total, sweep, self.plan.norm)
        if examples:
            plot_examples(path / "examples.png", examples)
        return {
            "images": total,
            "clean_accuracy": counts["correct"] / total,
            "samples": counts["samples"],
            "successes": len(broken_at),
            "sweep": sweep,
            "masked_gradients": masked_gradient_signs(counts) if self.plan.method == "ensemble" else None,
            "records": RECORDS_FILE,
            "figures": ["accuracy.png", *["examples.png"] * bool(examples)],
        }

    def _attack_part(self, part: Part, report: Report) -> dict[str, Any]:
        subject, (first, x, y) = self.subject, part
        clean = Classification.of(subject.model, x, y, self.plan.target, subject.outputs)
        left, names = clean.worth_attacking.nonzero().ravel(), subject.pictures.names[first : first + len(x)]
        counts = Counter(correct=int(clean.correct.sum()), samples=len(left))
        records: list[dict[str, Any]] = [
            {"image": name, "label": subject.classes[label], "prediction": subject.classes[guess], "adversarial": None}
            for name, label, guess in zip(names, y.tolist(), clean.clean.argmax(dim=1).tolist(), strict=True)
        ]
        # DeepFool finds each picture's own limit in one go.
        for limit in self.limits[-1:] if self.plan.method == "deepfool" else self.limits:
            if not len(left):
                break
            own = within(report, self.limits.index(limit) / len(self.limits), 1 / len(self.limits), f"eps {limit:.3g}")
            own(0, self.plan.method)
            result = self._attack(x[left], y[left], limit, counts, own)
            success = result.success & ((result.distance <= limit + ROUNDING) | (self.plan.method != "deepfool"))
            guesses = Classification.of(subject.model, result.adversarial, y[left], outputs=subject.outputs).clean
            for index in success.nonzero().ravel().tolist():
                record, distance = records[left[index]], float(result.distance[index])
                record["adversarial"] = f"images/{record['image']}.{'png' if self.plan.levels else 'npy'}"
                record |= {"prediction": subject.classes[int(guesses[index].argmax())], "distance": distance}
                record["eps"] = distance if self.plan.method == "deepfool" else limit
                save_picture(self.run.path / record["adversarial"], result.adversarial[index])
            left = left[~success]
        return {"records": records, "counts": counts}

    def _attack(self, x: Tensor, y: Tensor, eps: float, counts: Counter[str], report: Report) -> Result:
        plan, model = self.plan, self.subject.model
        options = presets.Options(
            norm=plan.norm, levels=plan.levels, target=plan.target, outputs=self.subject.outputs, seed=plan.seed
        )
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
                assert self.surrogate is not None
                return presets.transfer(model, x, y, eps, self.surrogate, plan.steps, **options)
        problem = presets.Problem(model, x, y, eps, options)
        result, own = worst_case(problem, plan.steps, plan.queries, self.surrogate, report)
        counts.update(own)
        counts.update(unbounded(problem, plan.steps) if eps == self.limits[0] else {})
        return result
