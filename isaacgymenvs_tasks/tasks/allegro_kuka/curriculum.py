"""The success tolerance, which all environments share and which decreases as they succeed."""

from __future__ import annotations

import torch
from torch import Tensor

from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings

_SUCCESSES_TO_ADVANCE = 3


class ToleranceCurriculum:
    def __init__(self, settings: AllegroKukaSettings, num_envs: int, device: torch.device) -> None:
        self._settings = settings
        self.tolerance = torch.tensor(settings.successTolerance, device=device)
        self.stage = torch.zeros((), device=device)
        self._steps_since_change = torch.zeros((), dtype=torch.long, device=device)
        self._last_successes = torch.zeros(num_envs, device=device)

    def step(self, successes: Tensor, done: Tensor) -> None:
        """Count one control step, and the successes [N] of the episodes in `done` [N]."""
        settings = self._settings
        self._last_successes.copy_(torch.where(done, successes, self._last_successes))
        self._steps_since_change += 1
        next_tolerance = self.tolerance * settings.toleranceCurriculumIncrement
        next_tolerance = next_tolerance.clamp(min=settings.targetSuccessTolerance)
        should_advance = (
            (self._steps_since_change >= settings.toleranceCurriculumInterval)
            & (self._last_successes.mean() >= _SUCCESSES_TO_ADVANCE)
            & (next_tolerance < self.tolerance)
        )
        self.tolerance.copy_(torch.where(should_advance, next_tolerance, self.tolerance))
        self.stage += should_advance
        self._steps_since_change.masked_fill_(should_advance, 0)
