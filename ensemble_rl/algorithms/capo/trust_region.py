"""The KL line search, and TRPO as the experts' optimizer."""

from __future__ import annotations

from math import inf

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo import fisher
from ensemble_rl.algorithms.capo.batch import (
    FlatBatch,
    compute_kl_from_incumbent,
    compute_surrogate,
    evaluate_policies,
)
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.models.stacked import StackedMlp

_MAX_BACKTRACKS = 10


def line_search(
    actor: StackedMlp,
    incumbent: Tensor,
    proposals: Tensor,
    batch: FlatBatch,
    max_kl: float,
    require_improvement: bool = False,
) -> tuple[Tensor, Tensor]:
    """Halve each step to `proposals` [K, P] until KL(incumbent || pi) <= `max_kl`.

    Returns the parameters [K, P], and the accepted fraction [K, 1] of each step, which may be 0.
    """
    steps = proposals - incumbent
    fractions = proposals.new_zeros(len(proposals), 1)
    for backtrack_count in range(_MAX_BACKTRACKS + 1):
        fraction = 0.5**backtrack_count
        candidates = evaluate_policies(actor, incumbent + fraction * steps, batch)
        is_accepted = compute_kl_from_incumbent(candidates, batch) <= max_kl
        if require_improvement:
            surrogate = compute_surrogate(candidates, batch, clip=inf)
            is_accepted &= surrogate > batch.average(batch.advantage)
        fractions = torch.where((fractions == 0) & is_accepted[:, None], fraction, fractions)
        if fractions.all():
            break
    return torch.where(fractions > 0, incumbent + fractions * steps, incumbent), fractions


def train_trpo_experts(
    actor: StackedMlp, incumbent: Tensor, count: int, batch: FlatBatch, settings: CAPOSettings
) -> Tensor:
    """Take `count` TRPO steps from the incumbent, and return their parameters [K, P].

    TRPO has no minibatches, so the experts differ only in the samples of their Fisher matrices.
    """
    assert settings.max_kl is not None
    trpo = settings.trpo
    row_count = len(batch.sample_weight)
    sample_size = max(1, round(trpo.fisher_fraction * row_count))
    rows = torch.stack(
        [torch.randperm(row_count, device=incumbent.device)[:sample_size] for _ in range(count)]
    )
    product = fisher.build_fisher_product(actor, incumbent, batch, trpo.damping, rows)
    gradient = fisher.compute_policy_gradient(actor, incumbent, batch, settings.entropy_coef)
    directions = fisher.compute_unit_natural_gradient(
        product, gradient.expand(count, -1), trpo.iterations
    )
    proposals = incumbent + (2 * settings.max_kl) ** 0.5 * directions
    parameters, _ = line_search(
        actor, incumbent, proposals, batch, settings.max_kl, require_improvement=True
    )
    return parameters
