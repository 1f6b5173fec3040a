"""Finds the `VecNormalize` files that lie near a model."""

import re
from pathlib import Path


def statistics_beside(model: Path) -> list[Path]:
    """Returns the files that are named as `CheckpointCallback`, RL Zoo or the Hub would name this model's."""
    checkpoint = model.with_name(re.sub(r"(\d+_steps)$", r"vecnormalize_\1", model.stem) + ".pkl")
    if checkpoint.stem != model.stem and checkpoint.exists():
        return [checkpoint]

    def called(prefix: str) -> list[Path]:
        return [x for x in _pickles_near(model) if re.fullmatch(prefix + "vec[_-]?normalize", x.stem, re.IGNORECASE)]

    bare = called("")
    in_own_folder = [x for x in bare if x.parent == model.with_suffix("")]
    # A folder that holds a model of its own is another experiment's.
    unclaimed = [x for x in bare if x.parent == model.parent or not any(x.parent.glob("*.zip"))]
    return called(re.escape(model.stem) + "[_.-]") or in_own_folder or unclaimed


def statistics_of_any_name(model: Path) -> list[Path]:
    """Returns each pickle in the model's own folder that starts as one of `VecNormalize` does."""

    def is_statistics(path: Path) -> bool:
        with path.open("rb") as file:
            return b"VecNormalize" in file.read(128)

    return [path for path in _pickles_near(model) if path.parent == model.parent and is_statistics(path)]


def _pickles_near(model: Path) -> list[Path]:
    found = (path for pattern in ("*.pkl", "*/*.pkl") for path in model.parent.glob(pattern, case_sensitive=False))
    return sorted(filter(Path.is_file, found))
