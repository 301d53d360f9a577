"""Trains the central value function: a critic on privileged states, with its own optimizer."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.algorithms.losses import compute_value_loss
from ensemble_rl.algorithms.lr_schedule import TrainingProgress, compute_linear_rate
from ensemble_rl.algorithms.optimization import (
    SKIPPED_CRITIC_STEPS_TAG,
    SKIPPED_STEPS_TAG,
    MetricAccumulator,
    SampleMetrics,
    load_optimizer_state,
    shuffle_minibatches,
    step_optimizer,
)
from ensemble_rl.config.ppo_settings import CentralValueSettings
from ensemble_rl.errors import UserError
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.asymmetric import AsymmetricActorCritic
from ensemble_rl.models.builder import load_network
from ensemble_rl.rollout.batches import Role, Sequences, gather_minibatch
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict


class CentralValueTrainer:
    def __init__(
        self, actor: ActorCritic, num_privileged: int, settings: CentralValueSettings
    ) -> None:
        self.settings = settings
        device = actor.log_std.device
        try:
            self.actor_critic = AsymmetricActorCritic(
                actor, num_privileged, settings.network, settings.normalize_input
            ).to(device)
        except UserError as error:
            raise UserError(f"central_value_config.network: {error}") from None
        self._learning_rate = torch.tensor(settings.learning_rate, device=device)
        self._optimizer = torch.optim.Adam(
            self.actor_critic.critic.parameters(),
            self._learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def update(
        self, rollout: Rollout, sequences: Sequences, num_envs: int, progress: TrainingProgress
    ) -> dict[str, Tensor]:
        """Train on the samples, and under the policy IDs, that a shared critic would train on.

        The actor has `num_envs` of the rollout's environments, which scales the minibatch size.
        """
        settings = self.settings
        if settings.lr_schedule == "linear":
            rate = compute_linear_rate(settings.learning_rate, progress.fraction)
            self._learning_rate.fill_(rate)
        sequences = sequences.select((sequences.role != Role.COUPLING).nonzero()[:, 0])

        def compute_minibatch_loss(indices: Tensor) -> tuple[Tensor, SampleMetrics]:
            selected = sequences.select(indices)
            batch = gather_minibatch(rollout, selected)
            value, _ = self.actor_critic.run_critic(
                batch.observations, selected.policy, batch.state, batch.resets
            )
            loss = compute_value_loss(
                value, selected.old_value, selected.value_target, settings.value_clip
            )
            return loss, {"losses/cval_loss": (loss, selected.valid)}

        full_size = settings.minibatch_size or settings.minibatch_size_per_env * rollout.num_envs
        minibatch_size = max(1, full_size * num_envs // rollout.num_envs)
        update_metrics = MetricAccumulator()
        for _ in range(settings.mini_epochs):
            for indices in shuffle_minibatches(sequences.valid, minibatch_size):
                step_metrics = step_optimizer(
                    self._optimizer,
                    compute_minibatch_loss,
                    indices,
                    sequences.valid,
                    settings.max_grad_norm,
                )
                update_metrics.merge(step_metrics)
        metrics = update_metrics.compute_means()
        metrics[SKIPPED_CRITIC_STEPS_TAG] = metrics.pop(SKIPPED_STEPS_TAG)
        return {**metrics, "info/cval_lr": self._learning_rate}

    def state_dict(self) -> StateDict:
        return {
            "model": self.actor_critic.critic.state_dict(),
            "optimizer": self._optimizer.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        load_network(self.actor_critic.critic, state["model"])
        load_optimizer_state(self._optimizer, state["optimizer"])
