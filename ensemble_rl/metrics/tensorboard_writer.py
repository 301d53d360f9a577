"""Keeps a run's logs consistent with its last checkpoint, so a resumed run repeats no entry."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Mapping

import tensorboardX.writer
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event

from ensemble_rl.utils.files import translate_write_errors

_LOG_PATTERNS = ("summaries/events.out.tfevents.*", "events.jsonl")


def make_writer_synchronous(writer: SummaryWriter, muted: bool) -> None:
    """Make `writer.flush` write every pending entry before it returns, or raise `RunError`.

    tensorboardX's background thread flushes only the entries that it has dequeued, and blocks
    training if it dies. The event file is created by the first `flush` that has an entry. If
    `muted` is true, the writer discards all entries.
    """
    path = _close_threaded_writer(writer.file_writer.event_writer)
    path.unlink()
    writer.file_writer.event_writer = _SynchronousEventWriter(path.parent.absolute(), muted)


def close_without_flush(writer: SummaryWriter) -> None:
    """Close a synchronous writer, and discard the entries of an incomplete iteration."""
    writer.file_writer.event_writer.take_records()
    writer.close()


def get_log_sizes(run_directory: Path) -> dict[str, int]:
    """Return the size in bytes of each log file, by its path relative to `run_directory`."""
    paths = (path for pattern in _LOG_PATTERNS for path in run_directory.glob(pattern))
    return {path.relative_to(run_directory).as_posix(): path.stat().st_size for path in paths}


def truncate_logs(run_directory: Path, earlier_sizes: Mapping[str, int]) -> None:
    """Truncate the log files to `earlier_sizes`, and delete those that were created later."""
    for name, size in get_log_sizes(run_directory).items():
        if name not in earlier_sizes:
            (run_directory / name).unlink()
        elif size > earlier_sizes[name]:
            os.truncate(run_directory / name, earlier_sizes[name])


def remove_log_entries(
    run_directory: Path, start_sizes: Mapping[str, int], end_sizes: Mapping[str, int]
) -> None:
    """Remove what was logged between two results of `get_log_sizes`, and keep later entries."""
    later_entries = {}
    for name in get_log_sizes(run_directory):
        with (run_directory / name).open("rb") as file:
            file.seek(end_sizes.get(name, 0))
            later_entries[name] = file.read()
    truncate_logs(run_directory, start_sizes)
    for name, entries in later_entries.items():
        if entries:
            _append_bytes(run_directory / name, entries)


def _append_bytes(path: Path, content: bytes) -> None:
    with translate_write_errors(path), path.open("ab") as file:
        file.write(content)


def _close_threaded_writer(writer: tensorboardX.writer.EventFileWriter) -> Path:
    """Close `writer` and return its file. Only this uses private attributes of tensorboardX."""
    writer.close()
    return Path(writer._ev_writer._file_name)


class _SynchronousEventWriter:
    """Buffers events in memory, and appends them to the event file on `flush`."""

    def __init__(self, directory: Path, muted: bool) -> None:
        self._directory = directory
        self._path: Path | None = None
        self._muted = muted
        self._buffer = io.BytesIO()

    def get_logdir(self) -> str:
        return str(self._directory)

    def add_event(self, event: Event) -> None:
        if not self._muted:
            RecordWriter(self._buffer).write(event.SerializeToString())

    def take_records(self) -> bytes:
        """Return the buffered records, and empty the buffer."""
        records = self._buffer.getvalue()
        self._buffer = io.BytesIO()
        return records

    def flush(self) -> None:
        records = self.take_records()
        if records:
            self._path = self._path or self._create_file()
            _append_bytes(self._path, records)

    close = flush

    def _create_file(self) -> Path:
        with translate_write_errors(self._directory):
            # The name has the time in seconds, so without a suffix it might not be unique.
            suffix = f".{len(os.listdir(self._directory)) + 1:04}"
            # `wandb.init` replaces this module attribute, to detect the log directory.
            writer_class = tensorboardX.writer.EventFileWriter
            return _close_threaded_writer(
                writer_class(str(self._directory), filename_suffix=suffix)
            )
