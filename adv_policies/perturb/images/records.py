"""Reads and writes images.jsonl, which holds the outcome of the attack on each image as one JSON object per line."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from adv_policies.runs.archive import Format
from adv_policies.runs.errors import UserError
from adv_policies.runs.files import replacing

RECORDS_FILE = "images.jsonl"
RECORD = Format("picture record", 1)


def write_records(folder: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with replacing(folder / RECORDS_FILE) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps({'version': RECORD.version, **record})}\n" for record in records)


def read_records(folder: Path) -> Iterator[dict[str, Any]]:
    """Yields each record of a run. A record that states no version is read as version 1."""
    with (path := folder / RECORDS_FILE).open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = {"version": 1} | dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise UserError(
                    f"Line {number} of {path} is damaged. Delete the file to have it made again."
                ) from error
            RECORD.check_version(path, record["version"])
            yield record


def saved_pictures(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """Returns the files that the records name, relative to the run's folder."""
    return [record["adversarial"] for record in records if record.get("adversarial")]
