"""Advantages and value targets. Tensors are [H, N] unless stated otherwise."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.utils.distributed import all_reduce_sum


def compute_td_errors(
    rewards: Tensor, values: Tensor, final_values: Tensor, dones: Tensor, gamma: float
) -> Tensor:
    """Compute r + gamma V(s') - V(s), from `values` [H + 1, N].

    Where an episode ends, `final_values` replaces V(s'). It is the value of the final observation
    after a time-out, and 0 after a termination.
    """
    return rewards + gamma * torch.where(dones, final_values, values[1:]) - values[:-1]


def compute_gae(td_errors: Tensor, dones: Tensor, valid: Tensor, decay: float) -> Tensor:
    """Compute GAE with decay = gamma * lambda. The sum stops at an invalid row."""
    advantages = td_errors * valid
    discounts = decay * (valid & ~dones)
    for t in reversed(range(len(td_errors) - 1)):
        advantages[t].addcmul_(discounts[t], advantages[t + 1])
    return advantages


def compute_n_step_advantages(
    td_errors: Tensor, dones: Tensor, valid: Tensor, gamma: float, steps: int
) -> Tensor:
    """Compute the n-step return minus V(s), as a discounted sum of TD errors.

    The sum has fewer terms where the episode or the rollout ends sooner.
    """
    td_errors = td_errors * valid
    advantages = td_errors
    discounts = gamma * (valid & ~dones)[:-1]
    for _ in range(min(steps, len(td_errors)) - 1):
        advantages = torch.cat((td_errors[:-1].addcmul(discounts, advantages[1:]), td_errors[-1:]))
    return advantages


def standardize(values: Tensor, weights: Tensor) -> Tensor:
    """Scale to mean 0 and standard deviation 1 over all ranks.

    `weights` are frequency weights of the same shape. Entries of weight 0 become 0.
    """
    centered, variance = _center(values, weights)
    return centered / (variance.sqrt() + 1e-8)


def compute_explained_variance(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Compute 1 - Var(targets - values) / Var(targets) over all ranks."""
    _, residual_variance = _center(targets - values, weights)
    _, target_variance = _center(targets, weights)
    return 1 - residual_variance / target_variance.clamp(min=1e-12)


def _center(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values minus their weighted mean, and their weighted variance."""
    count = all_reduce_sum(weights.sum())
    mean = all_reduce_sum((values * weights).sum()) / count.clamp(min=1)
    centered = (values - mean) * (weights > 0)
    variance = all_reduce_sum((centered.square() * weights).sum()) / (count - 1).clamp(min=1)
    return centered, variance
