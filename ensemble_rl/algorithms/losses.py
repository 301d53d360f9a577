"""The PPO loss and its terms, with one value per sample. Equations are the CPO paper's."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ensemble_rl.config.ppo_settings import PPOSettings
from ensemble_rl.models import gaussian

_SOFT_ACTION_BOUND = 1.1
# A follower's action can have almost no probability under another policy. This keeps the ratio
# finite, and is far outside any clip range.
_MAX_LOG_RATIO = 20.0


class PPOTargets(NamedTuple):
    """The constants of the PPO loss. Each has the shape of the samples."""

    old_log_prob: Tensor
    advantage: Tensor
    old_value: Tensor
    value_target: Tensor
    log_clip_center: Tensor | None = None


def compute_ppo_loss(
    log_prob: Tensor,
    mean: Tensor,
    log_std: Tensor,
    value: Tensor | None,
    targets: PPOTargets,
    settings: PPOSettings,
    entropy_coef: Tensor | float,
    critic_coef: float,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Compute the PPO loss of each sample, for every agent.

    The samples may have any shape: [L, S] for sequences, or [K, B] for CAPO's experts.

    Args:
        log_prob: [...], of the stored actions under the current policy.
        mean: [..., actions].
        log_std: broadcasts to `mean`.
        value: [...], or None if a separate network is the critic.
        entropy_coef: broadcasts to the samples.

    Returns:
        The loss [...], and its unweighted terms [...] by TensorBoard tag.
    """
    surrogate = compute_surrogate_loss(
        log_prob,
        targets.old_log_prob,
        targets.advantage,
        settings.e_clip,
        targets.log_clip_center,
        settings.use_smooth_clamp,
    )
    loss = surrogate
    terms = {"losses/a_loss": surrogate}
    if value is not None:
        value_loss = compute_value_loss(
            value, targets.old_value, targets.value_target, settings.value_clip
        )
        loss = loss + 0.5 * critic_coef * value_loss
        terms["losses/c_loss"] = value_loss
    entropy = gaussian.compute_entropy(log_std)
    bounds_loss = compute_bounds_loss(mean, settings.bound_loss_type)
    loss = loss - entropy_coef * entropy + settings.bounds_loss_coef * bounds_loss
    terms["losses/entropy"] = entropy.expand_as(loss)
    terms["losses/bounds_loss"] = bounds_loss
    if settings.use_diagnostics:
        ratio_error = (log_prob - targets.old_log_prob).expm1().abs()
        terms["diagnostics/clip_frac"] = (ratio_error > settings.e_clip).float()
    return loss, terms


def compute_surrogate_loss(
    log_prob: Tensor,
    old_log_prob: Tensor,
    advantage: Tensor,
    clip: float,
    log_center: Tensor | None = None,
    smooth: bool = False,
) -> Tensor:
    """Compute Eq. 1: -min(r A, clip(r, mu (1 - eps), mu (1 + eps)) A), where mu defaults to 1.

    On relabeled samples the old policy is the follower, so r is the r_off of Eq. 4. With
    mu = pi_leader,old / pi_follower, this is Eq. 4 of the EPO paper. `smooth` clips with a sigmoid.
    """
    ratio = (log_prob - old_log_prob).clamp(max=_MAX_LOG_RATIO).exp()
    center = 1.0 if log_center is None else log_center.clamp(max=_MAX_LOG_RATIO).exp()
    if smooth:
        offset = log_prob - old_log_prob - (0 if log_center is None else log_center)
        excess = offset.clamp(max=_MAX_LOG_RATIO).exp() - 1
        clipped = center * (1 + clip * (excess / clip).tanh())
    else:
        clipped = ratio.clamp(center * (1 - clip), center * (1 + clip))  # type: ignore[arg-type]
    return -torch.minimum(ratio * advantage, clipped * advantage)


def compute_value_loss(
    value: Tensor, old_value: Tensor, target: Tensor, clip: float | None
) -> Tensor:
    """Compute the squared error or, with `clip`, its maximum with that of the clipped value."""
    error = (value - target).square()
    if clip is None:
        return error
    clipped = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(error, (clipped - target).square())


def compute_bounds_loss(mean: Tensor, loss_type: str = "bound") -> Tensor:
    """Penalize means [..., actions] beyond the range that the environment uses.

    With `loss_type="regularisation"`, every nonzero mean is penalized.
    """
    excess = mean
    if loss_type == "bound":
        excess = torch.nn.functional.softshrink(mean, _SOFT_ACTION_BOUND)
    return (excess * excess).sum(-1)
