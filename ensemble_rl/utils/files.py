"""Atomic file writes, in the calling thread or in the background."""

from __future__ import annotations

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from ensemble_rl.errors import RunError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `RunError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Previously saved files are intact."
        ) from None


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file `path` with `content`. If the write fails, the old file is unchanged."""
    temporary_path = path.with_name(f"{path.name}.partial")
    with translate_write_errors(path):
        try:
            with temporary_path.open("wb") as file:
                file.write(content)
                file.flush()
                # Without this, a power failure after the rename could leave an empty file.
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


class BackgroundWriter:
    """Runs atomic writes in order on a thread, so that a slow disk does not block training."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def __enter__(self) -> BackgroundWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown()
        self.wait()

    def start(self, path: Path, content: bytes) -> None:
        """Wait for the previous write, then start writing `content` to `path`."""
        self.wait()
        self._pending = self._executor.submit(write_atomically, path, content)

    def raise_if_failed(self) -> None:
        """Raise the error of a completed write, without waiting for one in progress."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Wait for the pending write, and raise its error if it failed."""
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()
