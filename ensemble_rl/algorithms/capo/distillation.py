"""The logarithmic opinion pool of the experts, and its distillation into one network."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo.batch import (
    FlatBatch,
    Gaussians,
    compute_gaussians,
    evaluate_policies,
)
from ensemble_rl.algorithms.capo.stacked_adam import AdamState, StackedAdam
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.models import gaussian
from ensemble_rl.models.stacked import StackedMlp


def compute_opinion_pool(experts: Gaussians) -> Gaussians:
    """Compute Eq. 6: the mean precision, and the precision-weighted mean."""
    precision = (-2 * experts.log_std).exp()
    mean = (precision * experts.mean).sum(0, keepdim=True) / precision.sum(0, keepdim=True)
    return Gaussians(mean, -0.5 * precision.mean(0, keepdim=True).log())


class Distiller:
    def __init__(self, actor: StackedMlp, settings: CAPOSettings, compiled: bool) -> None:
        self._actor = actor
        self._epoch_count = settings.distillation_epochs
        self._optimizer = StackedAdam(self._compute_loss, settings, 0.0, compiled)

    def distill(
        self, experts: Tensor, batch: FlatBatch, learning_rate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fit parameters [1, P] to the pool of `experts` [K, P]. Also returns KL(pool || pi).

        The fit starts at the experts' average and keeps its best epoch, so it is never worse.
        """
        pool = compute_opinion_pool(evaluate_policies(self._actor, experts, batch))
        student = AdamState.create(experts.mean(0, keepdim=True))
        rates = learning_rate.view(1, 1)
        history = [student.parameters.clone()]
        for _ in range(self._epoch_count):
            self._optimizer.run_epoch(student, batch.sample_weight, rates, (batch.inputs, pool))
            history.append(student.parameters.clone())
        candidates = torch.cat(history)
        kl = gaussian.compute_kl(*pool, *evaluate_policies(self._actor, candidates, batch))
        min_kl, best_index = batch.average(kl).min(0, keepdim=True)
        return candidates[best_index], min_kl[0]

    def _compute_loss(
        self, parameters: Tensor, rows: Tensor, data: tuple[Tensor, Gaussians]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        inputs, pool = data
        student = compute_gaussians(self._actor, parameters, inputs[rows])
        kl = gaussian.compute_kl(pool.mean[0][rows], pool.log_std, *student)
        return kl, {"consensus/distillation_kl": kl}
