"""The base class of the built-in tasks, which define rewards and observations as named terms."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Generic, TypeVar

import torch
from torch import Tensor

from isaacgymenvs_tasks.tasks.task import Task

StepDataT = TypeVar("StepDataT")


class TermBasedTask(Task, Generic[StepDataT]):
    """Implements `score`, `observe` and `num_observations` with one method per concern.

    `StepDataT` holds the intermediate values of one step that rewards and terminations share.
    """

    _observation_limit: float | None = None
    """If set, `observe` clips every value to [-limit, limit]."""

    def score(self) -> tuple[dict[str, Tensor], Tensor]:
        step = self._update_state()
        terminated = self._compute_terminations(step)
        return self._compute_rewards(step, terminated), terminated

    def observe(self, reward: Tensor) -> Tensor:
        observations = torch.cat(list(self._compute_observations(reward).values()), 1)
        limit = self._observation_limit
        return observations if limit is None else observations.clamp_(-limit, limit)

    @cached_property
    def num_observations(self) -> int:  # type: ignore[override]
        """Return the total width of the observation terms, unless a subclass assigns a size."""
        return sum(term.shape[1] for term in self._compute_observations(self.zeros()).values())

    @abstractmethod
    def _update_state(self) -> StepDataT:
        """Advance the task's state after the physics step, and return the step's shared values."""

    @abstractmethod
    def _compute_terminations(self, step: StepDataT) -> Tensor:
        """Return the mask [N] of the episodes that this step terminates."""

    @abstractmethod
    def _compute_rewards(self, step: StepDataT, terminated: Tensor) -> dict[str, Tensor]:
        """Return the reward terms [N] by name. Each name is part of a TensorBoard tag."""

    @abstractmethod
    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        """Return the observation terms [N, width] by name, in the order of their columns.

        `num_observations` also calls this before the first reset. That call must not change the
        task's state or draw random numbers.
        """
