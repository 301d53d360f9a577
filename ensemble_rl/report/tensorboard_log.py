"""Reads event files by searching for a tag's bytes, because TensorBoard's loader is too slow."""

from __future__ import annotations

import math
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Iterable, Iterator, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

ITERATION = "info/epochs"
MAX_UNSAMPLED_BYTES = 4_000_000
BLOCK_BYTES = 8_000
_SEARCH_BLOCKS = 250
# The high bytes of a TFRecord's 8-byte length, its CRC, and the first byte of its Event.
_RECORD_HEADER = re.compile(rb"\0\0\0\0\0....\x09", re.DOTALL)


class Entry(NamedTuple):
    frame: int
    value: Any  # a float, or the bytes of a PNG image
    wall_time: float
    path: str
    block_offset: int


class TensorBoardLog:
    """Presents the event files of all of a run's starts as one log."""

    def __init__(self, run_directory: Path) -> None:
        paths = sorted(map(str, run_directory.glob("summaries/events.out.tfevents.*")))
        self.blocks = {path: range(0, os.path.getsize(path), BLOCK_BYTES) for path in paths}
        self.is_sampled = sum(blocks.stop for blocks in self.blocks.values()) > MAX_UNSAMPLED_BYTES
        self._frame_limits = {}  # Later files supersede a file's entries from this frame on.
        limit = math.inf
        for file, blocks in self._open_files(reversed(paths)):
            self._frame_limits[file.name] = limit
            if first := next(_scan_blocks(file, ITERATION, blocks[:_SEARCH_BLOCKS]), None):
                limit = min(limit, first.frame)

    def read_series(self, tag: str, sample_count: int = 200) -> list[Entry]:
        """Return all of the tag's entries or, from a long log, a sample."""
        if self.is_sampled:
            return self.read_sample(tag, sample_count)
        entries: list[Entry] = []
        for file, blocks in self._open_files(self.blocks):
            entries += _scan_blocks(file, tag, range(0, blocks.stop, 32 * BLOCK_BYTES))
        return self._drop_superseded(entries)

    def read_sample(self, tag: str, count: int) -> list[Entry]:
        """Return about `count` evenly spaced entries, including each file's first and last."""
        largest = sorted(self.blocks, key=lambda path: self.blocks[path].stop)[-1:]
        for file, blocks in self._open_files(largest if self.is_sampled else []):
            ends = (blocks[-_SEARCH_BLOCKS:], blocks[:_SEARCH_BLOCKS])
            if not any(any(_scan_blocks(file, tag, end)) for end in ends):
                return []  # An absent tag would otherwise cost a scan of the whole log.
        stride = sum(map(len, self.blocks.values())) // count + 1
        entries: list[Entry] = []
        for file, blocks in self._open_files(self.blocks):
            for index in range(0, len(blocks), stride):
                entries += islice(_scan_blocks(file, tag, blocks[index : index + stride]), 1)
            if entry := next(_scan_blocks(file, tag, blocks[::-1]), None):
                block = range(entry.block_offset, entry.block_offset + 1, BLOCK_BYTES)
                entries += list(_scan_blocks(file, tag, block))[-1:]
        return self._drop_superseded(entries)

    def read_between(self, tag: str, first: Entry, last: Entry) -> list[Entry]:
        """Return every entry from the block of `first` to the block of `last`."""
        entries: list[Entry] = []
        paths = [path for path in self.blocks if first.path <= path <= last.path]
        for file, blocks in self._open_files(paths):
            start = first.block_offset if file.name == first.path else 0
            stop = last.block_offset + 1 if file.name == last.path else blocks.stop
            entries += _scan_blocks(file, tag, range(start, stop, BLOCK_BYTES))
        return self._drop_superseded(entries)

    def _open_files(self, paths: Iterable[str]) -> Iterator[tuple[BinaryIO, range]]:
        for path in paths:
            with open(path, "rb", buffering=0) as file:  # With mmap, truncation raises SIGBUS.
                yield file, self.blocks[path]

    def _drop_superseded(self, entries: list[Entry]) -> list[Entry]:
        kept: list[Entry] = []
        for entry in entries:
            if entry.frame < self._frame_limits[entry.path]:
                while kept and kept[-1].frame >= entry.frame:
                    kept.pop()
                kept.append(entry)
        return kept


def _scan_blocks(file: BinaryIO, tag: str, offsets: range) -> Iterator[Entry]:
    """Yield the tag's complete, finite entries. Reads overlap, so an entry may occur twice."""
    tag_field = Summary.Value(tag=tag).SerializeToString()
    for offset in offsets:
        file.seek(offset)
        data = file.read(abs(offsets.step) + 256)
        index = 0
        while (index := data.find(tag_field, index + 1)) > 0:
            if not (header := _RECORD_HEADER.search(data, max(3, index - 39), index)):
                continue
            start = header.end() - 1
            end = start + int.from_bytes(data[start - 12 : start - 4], "little")
            if end + 4 > len(data):
                data += file.read(end + 4 - len(data))
            try:
                event = Event.FromString(data[start:end])
                summary = event.summary.value[0]
            except (DecodeError, IndexError):
                continue
            value = summary.simple_value
            # A truncated record's trailing CRC is short or, after a power failure, zero.
            if end + 4 <= len(data) and any(data[end : end + 4]) and math.isfinite(value):
                value = value or summary.image.encoded_image_string or 0.0
                yield Entry(event.step, value, event.wall_time, file.name, offset)
