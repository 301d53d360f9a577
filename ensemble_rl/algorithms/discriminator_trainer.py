"""Trains CPO's discriminator, which gives the adversarial reward of Eq. 12."""

from __future__ import annotations

from typing import Callable, Sequence

import torch
from torch import Tensor

from ensemble_rl.algorithms.optimization import (
    MetricAccumulator,
    SampleMetrics,
    shuffle_minibatches,
)
from ensemble_rl.algorithms.static_step import StaticStep
from ensemble_rl.models.base import Network
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.models.discriminator import Discriminator
from ensemble_rl.rollout.storage import Rollout, gather_rows

_LOSS_TAG = "losses/discriminator"


class DiscriminatorTrainer:
    def __init__(
        self,
        model: Network,
        units: Sequence[int],
        dtype: torch.dtype,
        learning_rate: float,
        create_static_step: Callable[[torch.optim.Optimizer], StaticStep],
    ) -> None:
        num_inputs = model.num_observations + model.log_std.shape[1]
        self.network = Discriminator(num_inputs, units, model.num_policies, dtype)
        self.network.to(model.log_std.device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), learning_rate, fused=True)
        self._static_step = create_static_step(self.optimizer)

    @torch.no_grad()
    def compute_log_likelihoods(self, rollout: Rollout, envs: Tensor) -> Tensor:
        """Return log D(behavior policy | s, a), as [H, n], at each step of `envs` [n]."""
        rows = rollout.get_sequence_rows(envs, rollout.horizon).flatten()
        chunks = split_into_chunks(len(rows), 1, rows.device)
        results = [self._evaluate_rows(rollout, rows[chunk]) for chunk in chunks]
        return torch.cat(results).view(rollout.horizon, -1)

    def update(self, rollout: Rollout, minibatch_size: int) -> dict[str, Tensor]:
        """Train for one epoch on the whole rollout, including the leader's rows."""
        valid = rollout.valid.view(1, -1)

        def compute_cross_entropy(rows: Tensor) -> tuple[Tensor, SampleMetrics]:
            losses = -self._evaluate_rows(rollout, rows)[None]
            return losses, {_LOSS_TAG: (losses, valid[:, rows])}

        metrics = MetricAccumulator()
        for rows in shuffle_minibatches(valid, minibatch_size):
            metrics.merge(self._static_step.run(compute_cross_entropy, rows, valid, None))
        return {_LOSS_TAG: metrics.compute_means()[_LOSS_TAG]}

    def _evaluate_rows(self, rollout: Rollout, rows: Tensor) -> Tensor:
        observations = gather_rows(rollout.observations, rows)
        actions = gather_rows(rollout.actions, rows)
        return self.network(observations, actions, rollout.get_behavior_policy(rows))
