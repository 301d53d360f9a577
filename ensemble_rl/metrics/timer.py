"""Times sections of an iteration."""

from __future__ import annotations

import time
from typing import Any

import torch


class Timer:
    """Sums the time in its `with` blocks. On a GPU it records events, and does not synchronize."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._timestamps: list[Any] = []

    def __enter__(self) -> None:
        self._record_timestamp()

    def __exit__(self, *exception: object) -> None:
        self._record_timestamp()

    def pop_seconds(self) -> float:
        """Return the total since the previous call. On a GPU this synchronizes."""
        intervals = list(zip(self._timestamps[::2], self._timestamps[1::2]))
        self._timestamps = []
        if self._device.type != "cuda":
            return sum(end - start for start, end in intervals)
        torch.cuda.synchronize(self._device)
        return sum(start.elapsed_time(end) for start, end in intervals) / 1000

    def _record_timestamp(self) -> None:
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device)
            self._timestamps.append(stream.record_event(torch.cuda.Event(enable_timing=True)))
        else:
            self._timestamps.append(time.perf_counter())
