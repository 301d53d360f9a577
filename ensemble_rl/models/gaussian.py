"""Diagonal Gaussians. Arguments are [..., actions] and broadcast, and results are [...]."""

from __future__ import annotations

from math import log, pi

from torch import Tensor

_HALF_LOG_TWO_PI = 0.5 * log(2 * pi)


def compute_log_prob(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    z_scores = (actions - mean) * (-log_std).exp()
    log_normalizer = log_std.sum(-1) + _HALF_LOG_TWO_PI * actions.shape[-1]
    return -0.5 * (z_scores * z_scores).sum(-1) - log_normalizer


def compute_entropy(log_std: Tensor) -> Tensor:
    return log_std.sum(-1) + (0.5 + _HALF_LOG_TWO_PI) * log_std.shape[-1]


def compute_kl(mean_p: Tensor, log_std_p: Tensor, mean_q: Tensor, log_std_q: Tensor) -> Tensor:
    """Return KL(p || q). It adds no epsilon, so equal distributions give exactly 0."""
    log_ratio = log_std_p - log_std_q
    z_scores = (mean_p - mean_q) * (-log_std_q).exp()
    variance_term = (0.5 * ((2 * log_ratio).exp() - 1) - log_ratio).sum(-1)
    return variance_term + 0.5 * z_scores.square().sum(-1)
