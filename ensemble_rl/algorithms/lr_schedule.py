"""Learning rate schedules. The rate is a tensor, so adapting it needs no host synchronization."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

# The limits and the factor of rl-games' schedules.
_MIN_RATE = 1e-6
_MAX_RATE = 1e-2
_ADAPTATION_FACTOR = 1.5


class TrainingProgress(NamedTuple):
    """The position of an update in its run."""

    iteration: int
    frame: int
    """The frame count, including the current rollout."""
    final_frame: int | None
    """The frame count at which the run ends, or None if it has no limit."""
    fraction: float
    """The fraction of `final_frame` that earlier iterations have used."""


def adapt_to_kl(rate: Tensor, kl: Tensor, threshold: float) -> None:
    """Lower `rate` in place if `kl` exceeds twice the threshold, and raise it below half.

    A rate that was set outside the limits, such as 0, is not clamped into them.
    """
    lowered = torch.minimum(rate, (rate / _ADAPTATION_FACTOR).clamp(min=_MIN_RATE))
    raised = torch.maximum(rate, (rate * _ADAPTATION_FACTOR).clamp(max=_MAX_RATE))
    kept_or_raised = torch.where(kl < threshold / 2, raised, rate)
    rate.copy_(torch.where(kl > 2 * threshold, lowered, kept_or_raised))


def compute_linear_rate(initial_rate: float, fraction: float) -> float:
    """Interpolate from `initial_rate` at fraction 0 to the minimum rate at fraction 1."""
    final_rate = min(initial_rate, _MIN_RATE)
    return final_rate + (initial_rate - final_rate) * max(0.0, 1 - fraction)
