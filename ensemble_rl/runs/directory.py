"""The run directory, which holds `config.yaml`, `nn/last.pth`, `nn/best.pth` and `summaries/`."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Iterable, Iterator

from filelock import FileLock, Timeout

from ensemble_rl.errors import UserError

CONFIG_FILE = "config.yaml"
HISTORY_FILE = "history.jsonl"
LAST_CHECKPOINT = "nn/last.pth"
BEST_CHECKPOINT = "nn/best.pth"
LOCK_FILE = ".lock"


def generate_run_name(train_dir: Path, prefix: str) -> str:
    """Return an unused name that consists of `prefix` and the current time."""
    stem = f"{prefix}_{datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    return next(name for name in names if not (train_dir / name).exists())


@contextmanager
def claim_directory(directory: Path) -> Iterator[bool]:
    """Create `directory`, and yield whether this call did, which is true for one process only.

    On exit, it is removed if it is new and still empty, and so is each of its new parents.
    """
    new_directories = [path for path in (directory, *directory.parents) if not os.path.exists(path)]
    is_claimed = False
    with _translate_creation_errors(directory), suppress(FileExistsError):
        directory.mkdir(parents=True)
        is_claimed = True
    try:
        yield is_claimed
    finally:
        remove_empty_directories(new_directories if is_claimed else [])


def remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()


def require_unlocked(directory: Path) -> None:
    """Raise if another process is training in `directory`."""
    if (directory / LOCK_FILE).exists():
        with lock_directory(directory):
            pass


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if the process dies."""
    lock = FileLock(directory / LOCK_FILE, timeout=0)
    with _translate_creation_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is training {directory}.") from None
    try:
        yield
    finally:
        lock.release()


def find_checkpoint(run: str) -> Path:
    """Return `run` if it is a file, else the directory's best checkpoint, else its last one."""
    path = Path(run).expanduser()
    for candidate in (path, path / BEST_CHECKPOINT, path / LAST_CHECKPOINT):
        if candidate.is_file():
            return candidate
    raise UserError(f"No checkpoint at {path}. Give a run directory that has nn/, or a .pth file.")


@contextmanager
def _translate_creation_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot create the run directory {directory}: {error.strerror}.") from None
