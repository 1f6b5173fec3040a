"""Attacks each sound file, evaluates the adversarial file as it was saved, and writes a record of the outcome."""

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
from adv_policies.perturb.audio.quality import quality
from adv_policies.perturb.audio.windows import Listener, loudness, moved
from adv_policies.perturb.explanations import Explanation, Shift
from adv_policies.perturb.grad_cam import Explained, nearly_equal
from adv_policies.perturb.spaces import ROUNDING
from adv_policies.runs.archive import Format
from adv_policies.runs.files import replacing, write_json
from adv_policies.runs.folder import read_json
from adv_policies.runs.progress import Report, say

RECORD = Format("sound record", 1)
OUTPUTS = "original.wav", "adversarial.wav", "difference.wav", "original_map.npy", "adversarial_map.npy", "picture.png"
"""The files that are saved beside the record of an attacked sound."""
SHORTEST_SECONDS = 0.1
NO_MEMORY, EMPTY_MAP = "out of memory", "its map is empty, so there is nothing to move"
CPU_OUT_OF_MEMORY = "can't allocate memory"
MEASURES = ("cosine", "overlap", "linf", "pesq", "stoi", "visqol")


@dataclass(frozen=True)
class FileAttack:
    listener: Listener
    data: Path
    out: Path
    classes: Sequence[str]
    is_whole: bool
    eps: float
    steps: int
    halvings: int
    seed: int

    def forget_if_stale(self, name: str) -> bool:
        """Deletes a record that lacks a file or came from another model. Returns whether no record is left."""
        file = self.out / "samples" / name / "record.json"
        if file.exists() and not self._is_current(name, file):
            file.unlink(missing_ok=True)
        return not file.exists()

    def _is_current(self, name: str, file: Path) -> bool:
        """Returns whether the record is complete and matches the model's outputs, which reveal a change to its code."""
        if "original" not in (record := read_json(file, RECORD)):
            return True
        if (is_judged := "cosine" in record) and not all(file.with_name(output).exists() for output in OUTPUTS):
            return False
        clean = replace(self.listener, micro_batch=1).explain(self._sound(name))
        recorded, current = (list(x["probabilities"].values()) for x in (record["original"], self._prediction(clean)))
        return nearly_equal(torch.tensor(recorded), torch.tensor(current)) and (
            not is_judged
            or nearly_equal(torch.from_numpy(np.load(file.with_name("original_map.npy"))), clean.evidence.relu().cpu())
        )

    def _sound(self, name: str) -> Tensor:
        listener = self.listener
        return read_sound(self.data / name, listener.ear.sample_rate, None if self.is_whole else listener.width)

    def record(self, name: str, report: Report) -> dict[str, Any]:
        """Returns the saved record of a file, or else attacks the file and saves a new record."""
        (folder := self.out / "samples" / name).mkdir(parents=True, exist_ok=True)
        file, listener = folder / "record.json", self.listener
        if file.exists() and not str((kept := read_json(file, RECORD)).get("skipped")).startswith(NO_MEMORY):
            return {key: value for key, value in kept.items() if key != "version"}
        record: dict[str, Any] = {"file": name, "label": Path(name).parts[0], "attacked": False, "success": False}
        for halving in range(self.halvings + 1):
            try:
                record |= self._attack(listener, name, folder, report)
                break
            except (RuntimeError, MemoryError) as error:
                if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or CPU_OUT_OF_MEMORY in str(error)):
                    raise
            torch.cuda.empty_cache()
            if halving == self.halvings or listener.micro_batch == 1:
                record["skipped"] = f"{NO_MEMORY}, with a micro-batch of {listener.micro_batch}"
                say(f"Skipped {name}: {record['skipped']}")
                break
            listener = replace(listener, micro_batch=listener.micro_batch // 2)
        write_json(file, {"version": RECORD.version} | record)
        return record

    def _attack(self, listener: Listener, name: str, folder: Path, report: Report) -> dict[str, Any]:
        rate, sound = listener.ear.sample_rate, self._sound(name)
        if len(sound) < SHORTEST_SECONDS * rate:
            return {"skipped": f"it is under {SHORTEST_SECONDS} s long"}
        if not sound.any():
            return {"skipped": "it is silent"}
        verdict = self._prediction(clean := listener.explain(sound))
        found = {"duration": len(sound) / rate, "windows": len(clean.logits), "original": verdict}
        if verdict["prediction"] != Path(name).parts[0]:
            return found | {"skipped": "the model gets it wrong"}
        if not Explanation(listener.cam, clean).has_map.any():
            return found | {"attacked": True, "skipped": EMPTY_MAP}
        start, file = time.perf_counter(), folder / "adversarial.wav"
        adversarial, found["steps"] = moved(listener, sound, clean, self.eps, self.steps, self.seed, report)
        write_sound(file, adversarial, rate)
        del adversarial  # The sound may be hours long, and is read back from the file to be judged.
        found |= {"attacked": True, "micro_batch": listener.micro_batch, "seconds": time.perf_counter() - start}
        return found | self._evaluate(listener, name, folder, sound, clean)

    def _evaluate(self, listener: Listener, name: str, folder: Path, sound: Tensor, clean: Explained) -> dict[str, Any]:
        """Returns the measures of the adversarial file as read back from disk, and writes the other output files."""
        ear, has_map = listener.ear, Explanation(listener.cam, clean).has_map
        saved = read_sound(folder / "adversarial.wav", ear.sample_rate)
        after = listener.explain(saved, clean.logits.argmax(dim=1))
        shift = (shifts := Shift.of(clean, after)).overall(has_map)
        loudest, measures = loudness(ear, sound, saved), quality(sound.numpy(), saved.numpy(), ear.sample_rate)

        maps = {"original": clean.evidence.relu().cpu(), "adversarial": after.evidence.relu().cpu()}
        for key, grids in maps.items():
            with replacing(folder / f"{key}_map.npy") as partial:
                np.save(partial, grids.numpy())
        typical = int(shifts.cosine.where(has_map, torch.nan).nanmedian(dim=0).indices)
        original, changed = (listener.windows(x, typical, 1)[0].cpu() for x in (sound, saved))
        when = f", from {typical * listener.hop / ear.sample_rate:.0f} s" if self.is_whole else ""
        title = f"{name[-80:]}{when}: cosine {shifts.cosine[typical]:.2f}"
        sounds = {"original": original, "adversarial": changed, "difference": changed - original}
        shown = {key: grids[typical] for key, grids in maps.items()}
        show(folder / "picture.png", self.out / "tensorboard", name, title, ear, sounds, shown)

        write_sound(folder / "original.wav", sound, ear.sample_rate)
        write_sound(folder / "difference.wav", difference := saved.sub_(sound), ear.sample_rate)
        linf = float(torch.linalg.vector_norm(difference, torch.inf))
        return {
            "success": bool(shift.success) and max(linf / self.eps, loudest) <= 1 + 100 * ROUNDING,
            "adversarial": self._prediction(after),
            "prediction_held": bool(shift.held),
            "cosine": float(shift.cosine),
            "overlap": float(shift.overlap),
            "linf": linf,
            "share_of_threshold": loudest,
            **measures,
        }

    def _prediction(self, windows: Explained) -> dict[str, Any]:
        """Returns the class that most windows predict, and the windows' mean probabilities."""
        probabilities: Tensor = windows.logits.softmax(dim=1).mean(dim=0)
        votes = torch.bincount(windows.logits.argmax(dim=1))
        return {
            "prediction": self.classes[int(votes.argmax())],
            "probabilities": dict(zip(self.classes, probabilities.tolist(), strict=True)),
        }


def summarise(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    records = list(parts)
    classified, measured = ([x for x in records if key in x] for key in ("original", "cosine"))
    values = {name: [x[name] for x in measured if x[name] is not None] for name in MEASURES}
    labels = sorted({record["label"] for record in records})
    return {
        "files": len(records),
        "clean_accuracy": statistics.mean(float(x["attacked"]) for x in classified) if classified else None,
        **_counts(records),
        "by_class": {label: _counts([x for x in records if x["label"] == label]) for label in labels},
        "predictions_changed": sum(not x["prediction_held"] for x in measured),
        "medians": {name: statistics.median(scores) if scores else None for name, scores in values.items()},
        "attack_seconds": sum(x["seconds"] for x in measured),
        "skipped": {x["file"]: x["skipped"] for x in records if "skipped" in x},
        "records": [f"samples/{x['file']}/record.json" for x in records],
    }


def _counts(records: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    return {"samples": sum(x["attacked"] for x in records), "successes": sum(x["success"] for x in records)}
