"""Attacks each file, judges it as it was saved, and keeps a record of it."""

import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adv_policies.perturb.audio.figures import show
from adv_policies.perturb.audio.files import read_sound, write_sound
from adv_policies.perturb.audio.inaudible import ShapedAdam
from adv_policies.perturb.audio.quality import quality
from adv_policies.perturb.audio.windows import Listener, loudness, moved
from adv_policies.perturb.explanations import Explanation, Shift
from adv_policies.perturb.grad_cam import Explained
from adv_policies.perturb.spaces import ROUNDING
from adv_policies.runs.files import replacing, write_json
from adv_policies.runs.progress import Report, say

SHORTEST_SECONDS = 0.1
MEASURES = ("cosine", "overlap", "linf", "pesq", "stoi", "visqol")


@dataclass(frozen=True)
class Samples:
    listener: Listener
    data: Path
    out: Path
    classes: Sequence[str]
    is_whole: bool
    eps: float
    search: ShapedAdam
    halvings: int
    seed: int

    def record(self, name: str, report: Report) -> dict[str, Any]:
        """It is also saved in the sample's folder."""
        (folder := self.out / "samples" / name).mkdir(parents=True, exist_ok=True)
        record: dict[str, Any] = {"file": name, "label": Path(name).parts[0], "attacked": False, "success": False}
        listener = self.listener
        for halving in range(self.halvings + 1):
            try:
                record |= self._attacked(listener, name, folder, report)
                break
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
            torch.cuda.empty_cache()
            if halving == self.halvings or listener.micro_batch == 1:
                record["skipped"] = f"out of memory, with a micro-batch of {listener.micro_batch}"
                say(f"Skipped {name}: {record['skipped']}")
                break
            listener = replace(listener, micro_batch=listener.micro_batch // 2)
        write_json(folder / "record.json", record)
        return record

    def _attacked(self, listener: Listener, name: str, folder: Path, report: Report) -> dict[str, Any]:
        rate = listener.ear.sample_rate
        sound = read_sound(self.data / name, rate, None if self.is_whole else listener.width)
        if len(sound) < SHORTEST_SECONDS * rate or not sound.any():
            return {
                "skipped": "it is silent"
                if len(sound) >= SHORTEST_SECONDS * rate
                else f"it is under {SHORTEST_SECONDS} s long"
            }
        clean = listener.explain(sound)
        found = {"duration": len(sound) / rate, "windows": len(clean.logits), "original": self._verdict(clean)}
        if found["original"]["prediction"] != Path(name).parts[0]:  # type: ignore[index]
            return found | {"skipped": "the model gets it wrong"}
        if not (has_map := Explanation(listener.cam, clean).has_map).any():
            return found | {"attacked": True, "skipped": "its map is empty, so there is nothing to move"}

        start = time.perf_counter()
        write_sound(
            folder / "adversarial.wav", moved(listener, sound, clean, self.eps, self.search, self.seed, report), rate
        )
        found |= {"attacked": True, "micro_batch": listener.micro_batch, "seconds": time.perf_counter() - start}
        saved = read_sound(folder / "adversarial.wav", rate)
        after = listener.explain(saved, clean.logits.argmax(dim=1))
        shift = (shifts := Shift.of(clean, after)).overall(has_map)
        found |= {"adversarial": self._verdict(after), "prediction_held": bool(shift.held)}
        found |= {
            "cosine": float(shift.cosine),
            "overlap": float(shift.overlap),
            **quality(sound.numpy(), saved.numpy(), rate),
        }
        loudest, typical = (
            loudness(listener.ear, sound, saved),
            int(shifts.cosine.where(has_map, torch.nan).nanmedian(dim=0).indices),
        )
        window = slice(typical * listener.hop, typical * listener.hop + listener.width)
        excerpts = {
            "original": sound[window],
            "adversarial": saved[window].clone(),
            "difference": saved[window] - sound[window],
        }
        write_sound(folder / "original.wav", sound, rate)
        write_sound(folder / "difference.wav", difference := saved.sub_(sound), rate)
        linf = float(torch.linalg.vector_norm(difference, torch.inf))
        is_allowed = max(linf / self.eps, loudest) <= 1 + 100 * ROUNDING
        found |= {"linf": linf, "share_of_threshold": loudest, "success": bool(shift.success) and is_allowed}

        maps = {"original": clean.evidence.relu().cpu(), "adversarial": after.evidence.relu().cpu()}
        for key, grids in maps.items():
            with replacing(folder / f"{key}_map.npy") as partial:
                np.save(partial, grids.numpy())
        title = (
            f"{name[-80:]}{f', from {window.start / rate:.0f} s' * self.is_whole}: cosine {shifts.cosine[typical]:.2f}"
        )
        shown = {key: grids[typical] for key, grids in maps.items()}
        show(folder / "picture.png", self.out / "tensorboard", name, title, listener.ear, excerpts, shown)
        return found

    def _verdict(self, windows: Explained) -> dict[str, Any]:
        """Most windows' class, and their mean probabilities."""
        probabilities: Tensor = windows.logits.softmax(dim=1).mean(dim=0)
        votes = torch.bincount(windows.logits.argmax(dim=1))
        return {
            "prediction": self.classes[int(votes.argmax())],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }


def gathered(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    records = list(parts)
    heard, measured = ([x for x in records if key in x] for key in ("original", "cosine"))
    values = {name: [x[name] for x in measured if x[name] is not None] for name in MEASURES}
    labels = sorted({record["label"] for record in records})
    return {
        "files": len(records),
        "clean_accuracy": statistics.mean(float(x["attacked"]) for x in heard) if heard else None,
        **_counts(records),
        "by_class": {label: _counts([x for x in records if x["label"] == label]) for label in labels},
        "predictions_changed": sum(not x["prediction_held"] for x in measured),
        "medians": {name: statistics.median(own) if own else None for name, own in values.items()},
        "attack_seconds": sum(x["seconds"] for x in measured),
        "skipped": {x["file"]: x["skipped"] for x in records if "skipped" in x},
        "records": [f"samples/{x['file']}/record.json" for x in records],
    }


def _counts(records: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    return {"samples": sum(x["attacked"] for x in records), "successes": sum(x["success"] for x in records)}


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
