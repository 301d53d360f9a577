"""When last.pth and best.pth are written, and with which weights."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable

import torch
from torch import Tensor

from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.metrics.best_policy import BestPolicy
from ensemble_rl.runs.checkpoints import serialize_checkpoint
from ensemble_rl.utils import distributed
from ensemble_rl.utils.files import BackgroundWriter
from ensemble_rl.utils.state_dict import StateDict


class CheckpointSaver(BackgroundWriter):
    """Writes in the background, on the main rank only. It never communicates with other ranks."""

    def __init__(
        self,
        best_path: Path,
        best: BestPolicy,
        get_best_checkpoint: Callable[[], StateDict],
        iteration: int,
    ) -> None:
        super().__init__()
        self._best_path = best_path
        self._best = best
        self._get_best_checkpoint = get_best_checkpoint
        self._first_iteration = iteration
        self._restart_interval(iteration)

    def is_due(self, iteration: int, settings: PPOSettings) -> bool:
        frequency = settings.save_frequency
        minutes = (time.monotonic() - self._last_saved_time) / 60
        is_due_by_count = frequency > 0 and iteration % frequency == 0
        return is_due_by_count or 0 < settings.save_minutes <= minutes

    def save_last(self, iteration: int, get_checkpoint: Callable[[], StateDict]) -> None:
        if distributed.is_main_rank():
            path = self._best_path.with_name("last.pth")
            self.start(path, serialize_checkpoint(get_checkpoint()))
        self._restart_interval(iteration)

    def save_best(self, has_intact_weights: bool = True) -> None:
        """Write the current weights, or the top snapshot if they have declined or are faulty."""
        best = self._best
        if not distributed.is_main_rank():
            return
        if has_intact_weights and not best.has_declined:
            self._write_best(serialize_checkpoint(self._get_best_checkpoint()))
        elif best.top_snapshot is not None:
            self._write_best(best.top_snapshot.numpy().tobytes())

    def take_snapshot(self) -> Tensor:
        """Return the bytes of a best.pth as a tensor, which last.pth can hold."""
        if not distributed.is_main_rank():
            return torch.empty(0)
        contents = serialize_checkpoint(self._get_best_checkpoint())
        return torch.frombuffer(bytearray(contents), dtype=torch.uint8)

    def _write_best(self, contents: bytes) -> None:
        path = self._best_path
        if self._best.has_discarded_best and path.exists():
            name = f"{path.stem}_before_{self._first_iteration}.pth"
            self.start(path.with_name(name), path.read_bytes())
        self._best.has_discarded_best = False
        self.start(path, contents)

    def _restart_interval(self, iteration: int) -> None:
        self.last_saved_iteration = iteration
        self._last_saved_time = time.monotonic()
