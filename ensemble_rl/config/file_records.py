"""Records the values that a run read from YAML files, to detect later edits of those files.

A stored setting can differ from its file because an argument overrode it, because cfg/ has a new
default, or because the user edited the file. Only an edit changes the stored run.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Container, Mapping, TypedDict

from omegaconf import MISSING

RECORDS_KEY = "file_records"
"""The key of a checkpoint's `config` that has the records of `task`, `train` and `top_level`."""

CHANGED_DEFAULTS: list[tuple[str, Any, Any]] = []
"""The changes to cfg/ that are not edits, oldest first, as (key, previous value, new value).

Append an entry to change a default. `MISSING` stands for a key that the file does not have.
"""


class FileRecord(TypedDict):
    values: dict[str, Any]
    """The composed files by dotted key, with unresolved interpolations."""
    revision: int
    """The length of `CHANGED_DEFAULTS` when the files were read."""
    user_file: str | None
    """The absolute path of the file, if it is in `--config-dir`."""


def create_record(values: Mapping[str, Any], user_file: Path | None) -> FileRecord:
    return {
        "values": dict(values),
        "revision": len(CHANGED_DEFAULTS),
        "user_file": str(user_file) if user_file else None,
    }


def find_edited_keys(
    saved: FileRecord, current: FileRecord, saved_keys: Container[str]
) -> list[str]:
    """Return the keys that the user has changed, added or removed between two records.

    `saved_keys` are those of the run's configuration. They include the keys that a migration added.
    """
    upgraded = dict(saved["values"])
    for key, previous_value, new_value in CHANGED_DEFAULTS[saved["revision"] :]:
        if upgraded.get(key, MISSING) == previous_value:
            upgraded[key] = new_value
    return [
        key
        for key in {**saved["values"], **current["values"]}
        if (key in saved["values"] or key not in saved_keys)
        and current["values"].get(key, MISSING)
        not in (saved["values"].get(key, MISSING), upgraded.get(key, MISSING))
    ]
