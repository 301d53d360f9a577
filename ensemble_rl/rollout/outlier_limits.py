"""Finds the magnitude above which a finite value is a fault, for each column of a rollout buffer.

A single value of 1e6 in a column of order 1 would dominate a running variance for 1e12 rows. But
contact forces, sparse bonuses and lasting shifts are valid, although they are also far from the
running mean. So a limit depends on absolute size, and rises for values that last or recur.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu

MIN_OUTLIER_MAGNITUDE = 8000.0
"""Smaller values are always valid."""
_MAX_SCALE_MULTIPLE = 100
# A column is sparse if most of its values are below this magnitude.
_ZERO_TOLERANCE = 1e-3
# Large values are a shift if they occur in more than this fraction of the environments, in all but
# an eighth of the rollout's last steps.
_SHIFT_ENV_FRACTION = 0.25
_SHIFT_STEP_FRACTION = 7 / 8
_SHIFT_STEP_COUNT = 8
# A shift beyond this multiple of the limit must also recur, unless the column starts with it.
_MAX_IMMEDIATE_SHIFT = 1e4
# Large values recur once this many earlier rollouts have had them.
_MIN_RECURRENCE_COUNT = 4


class Recurrence(NamedTuple):
    """Which large values become valid by recurring."""

    limit_factor: float
    """The factor by which the limit of a column rises once its large values recur."""
    decay: float
    """The factor by which the count of earlier rollouts with large values falls per rollout."""


class OutlierLimits:
    def __init__(self, column_count: int, recurrence: Recurrence, device: torch.device) -> None:
        self._recurrence = recurrence
        # The typical magnitude of each column's largest shift.
        self._shift_scales = torch.zeros(column_count, device=device)
        self._recurrence_counts = torch.zeros(column_count, device=device)

    def decay_counts(self) -> None:
        """Call once per rollout."""
        self._recurrence_counts *= self._recurrence.decay

    def update(self, magnitudes: Tensor, mask: Tensor) -> Tensor:
        """Return the limits [C] for `magnitudes` [T, N, C], which are 0 outside `mask` [T, N]."""
        limits = self._compute_limits(magnitudes, mask)
        is_large = magnitudes >= limits
        if not is_large.any():
            return limits

        is_recurring = self._recurrence_counts >= _MIN_RECURRENCE_COUNT
        is_widespread = is_large.sum(1) > _SHIFT_ENV_FRACTION * mask.sum(1, keepdim=True)  # [T, C]
        is_widespread = is_widespread[mask.any(1)].float()
        is_shift = is_widespread[-_SHIFT_STEP_COUNT:].mean(0) >= _SHIFT_STEP_FRACTION
        # One environment that stays out of range is not a recurrence.
        is_intermittent = (is_large.any(0) & ~(is_large | ~mask[..., None]).all(0)).any(0)
        if is_shift.any():
            large_values = magnitudes[..., is_shift].where(is_large[..., is_shift], torch.nan)
            scales = torch.zeros_like(limits)
            scales[is_shift] = large_values.flatten(0, 1).nanmedian(0).values
            spans_rollout = is_widespread.mean(0) >= _SHIFT_STEP_FRACTION
            is_initial_scale = spans_rollout & (self._recurrence_counts == 0)
            is_valid = (scales < _MAX_IMMEDIATE_SHIFT * limits) | is_recurring | is_initial_scale
            self._shift_scales = self._shift_scales.maximum(scales * is_valid)
            limits = self._compute_limits(magnitudes, mask)
        self._recurrence_counts += is_shift | is_intermittent
        return limits.where(~is_recurring, limits * self._recurrence.limit_factor)

    def state_dict(self) -> StateDict:
        return {
            "shift_scales": copy_to_cpu(self._shift_scales),
            "recurrence_counts": copy_to_cpu(self._recurrence_counts),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._shift_scales.copy_(state["shift_scales"])
        self._recurrence_counts.copy_(state["recurrence_counts"])

    def _compute_limits(self, magnitudes: Tensor, mask: Tensor) -> Tensor:
        """Return a multiple of each column's root mean square, or of its largest shift."""
        rows = magnitudes.flatten(0, 1)
        row_count = mask.sum().clamp(min=1)
        small_values = rows * (rows < MIN_OUTLIER_MAGNITUDE)
        scales = (small_values.square_().sum(0) / row_count).sqrt().maximum(self._shift_scales)
        # The zeros of a sparse column, such as a contact force, do not indicate its scale.
        is_sparse = (rows > _ZERO_TOLERANCE).sum(0) < row_count / 2
        scales = scales.where(~is_sparse, scales.max())
        return (_MAX_SCALE_MULTIPLE * scales).clamp(min=MIN_OUTLIER_MAGNITUDE)
