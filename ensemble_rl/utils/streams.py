"""Keeps a closed pipe or a hung-up terminal on stdout or stderr from ending a run."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, Iterator, TextIO, cast

# A write to a pipe or socket without a reader, or to a terminal that has hung up.
_DISCONNECTED_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EIO)


@contextmanager
def discard_output_if_disconnected() -> Iterator[None]:
    """Within the block, redirect stdout or stderr to the null device once its reader is gone."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is not None and not isinstance(stream, _GuardedStream):
                guarded_stream = _GuardedStream(stream)
                stack.enter_context(redirect(cast(TextIO, guarded_stream)))
                # If the interpreter's final flush failed, the exit status would be 120.
                stack.callback(guarded_stream.flush)
        yield


class _GuardedStream:
    """A proxy of a text stream whose `write` and `flush` succeed after a disconnection."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._handle_disconnection():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._handle_disconnection():
            self._stream.flush()

    @contextmanager
    def _handle_disconnection(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _DISCONNECTED_ERRNOS:
                raise
            # Replacing the descriptor also covers buffered text, native code and subprocesses.
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self._stream.fileno())
