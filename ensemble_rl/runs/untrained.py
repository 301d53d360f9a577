"""The files of a start that completed no iteration, which a new run may replace."""

from __future__ import annotations

from pathlib import Path

from ensemble_rl.errors import UserError
from ensemble_rl.runs import checkpoints, history
from ensemble_rl.runs.directory import (
    BEST_CHECKPOINT,
    CONFIG_FILE,
    HISTORY_FILE,
    LAST_CHECKPOINT,
    LOCK_FILE,
    remove_empty_directories,
)

_CHECKPOINTS = (LAST_CHECKPOINT, BEST_CHECKPOINT)
# The history is last, so that an interrupted `remove_files` leaves a replaceable directory.
_START_FILE_PATTERNS = (
    *_CHECKPOINTS,
    "nn/*.pth.partial",
    "summaries/events.out.tfevents.*",
    "events.jsonl",
    CONFIG_FILE,
    f"{CONFIG_FILE}.partial",
    HISTORY_FILE,
)
_EMPTY_LOG_BYTES = 64  # An event file of at most this size has only its header.


def is_replaceable(directory: Path) -> bool:
    """Return whether `directory` has no files, or only those of a start without an iteration."""
    start_files = _list_start_files(directory)
    if directory.is_file() or any(
        path.is_file() and path.name != LOCK_FILE and path not in start_files
        for path in directory.rglob("*")
        if directory / "wandb" not in path.parents
    ):
        return False
    if any(
        path.match("*tfevents*") and path.stat().st_size > _EMPTY_LOG_BYTES for path in start_files
    ):
        return False
    if start_files and directory / HISTORY_FILE not in start_files:
        return False  # A start writes its history first, so these files have another origin.
    return not any(start.frame for start in history.read_starts(directory)) and all(
        _is_initial_checkpoint(directory / name)
        for name in _CHECKPOINTS
        if directory / name in start_files
    )


def require_replaceable(directory: Path, resume: bool) -> None:
    """Raise if `directory` holds files that a new run must not overwrite."""
    if is_replaceable(directory):
        return
    if resume:
        raise UserError(
            f"{directory} has no {LAST_CHECKPOINT} to resume from, "
            "and a run is never overwritten.\n"
            "Choose another experiment=NAME. With checkpoint=RUN it starts from those weights."
        )
    raise UserError(
        f"{directory} already exists, and a run is never overwritten.\n"
        "Choose another experiment=NAME, or continue it with resume=True."
    )


def remove_files(directory: Path) -> None:
    """Delete the files of a replaceable `directory`, except the lock file and W&B's logs."""
    for path in _list_start_files(directory):
        path.unlink()
    remove_empty_directories([directory / "nn", directory / "summaries"])


def _list_start_files(directory: Path) -> list[Path]:
    return [path for pattern in _START_FILE_PATTERNS for path in directory.glob(pattern)]


def _is_initial_checkpoint(path: Path) -> bool:
    try:
        return checkpoints.load_checkpoint(path)["frame"] == 0
    except UserError:
        return False
