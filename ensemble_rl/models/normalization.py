"""Running means and variances, which change only through an explicit `update` call."""

from __future__ import annotations

from typing import Tuple

import torch
from torch import Tensor, nn

from ensemble_rl.utils import distributed

MAX_VALID_MAGNITUDE = 1e10
"""Larger values count as faults. Sums of squares of valid values still fit in float32."""
_EPSILON = 1e-5
_INPUT_LIMIT = 5.0

Scaling = Tuple[Tensor, Tensor]
"""A mean and a standard deviation, in fp32."""


class Normalizer(nn.Module):
    """Standardizes values [..., *shape], and is the identity until its first update.

    The buffers are updated in place, so that captured CUDA graphs read the current statistics.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.limit: float | None = None
        """If set, `forward` and `denormalize` clamp normalized values to [-limit, limit]."""
        # By 2e10 frames, one batch changes the statistics by less than the resolution of fp32.
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.full(shape, 1 - _EPSILON, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        return self._clamp((values - self.mean.float()).div_(self._compute_std()))

    def denormalize(self, normalized: Tensor) -> Tensor:
        return torch.addcmul(self.mean.float(), self._clamp(normalized), self._compute_std())

    def get_scaling(self) -> Scaling:
        """Return a copy of the current statistics, for `normalize_inputs`."""
        return self.mean.float(), self._compute_std()

    def update(self, rows: Tensor, valid: Tensor) -> None:
        """Add the `rows` [R, *shape] of all ranks where `valid` [R] is set to the statistics.

        This is the parallel variance algorithm of Chan et al.
        """
        mask = valid.float().view(-1, *[1] * self.mean.dim())
        batch_count = distributed.all_reduce_sum(valid.sum()).double()
        batch_mean = distributed.all_reduce_sum((rows * mask).sum(0)) / batch_count.clamp(min=1)
        squared_deviations = (rows - batch_mean.float()).square_().mul_(mask)
        batch_m2 = distributed.all_reduce_sum(squared_deviations.sum(0))
        total_count = (self.count + batch_count).clamp(min=1)
        delta = batch_mean - self.mean
        m2_increment = batch_m2 + delta.square() * self.count * batch_count / total_count
        self.variance += (m2_increment - self.variance * batch_count) / total_count
        self.mean += delta * batch_count / total_count
        self.count += batch_count

    def _clamp(self, normalized: Tensor) -> Tensor:
        return normalized.clamp(-self.limit, self.limit) if self.limit else normalized

    def _compute_std(self) -> Tensor:
        return (self.variance + _EPSILON).sqrt().float()


def normalize_inputs(observations: Tensor, scaling: Scaling | None) -> Tensor:
    """Standardize `observations` [..., observations] and clamp them to 5 standard deviations.

    If `scaling` is None, they are only clamped to `MAX_VALID_MAGNITUDE`.
    """
    if scaling is None:
        return observations.clamp(-MAX_VALID_MAGNITUDE, MAX_VALID_MAGNITUDE)
    mean, std = scaling
    return (observations - mean).div_(std).clamp_(-_INPUT_LIMIT, _INPUT_LIMIT)
