"""PPO for K stacked experts, and for their shared critic."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo.batch import FlatBatch, run_actor
from ensemble_rl.algorithms.capo.stacked_adam import AdamState, StackedAdam
from ensemble_rl.algorithms.kl_tracker import ROLLOUT_KL_TAG
from ensemble_rl.algorithms.losses import compute_ppo_loss, compute_value_loss
from ensemble_rl.algorithms.optimization import SKIPPED_CRITIC_STEPS_TAG, SKIPPED_STEPS_TAG
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.models import gaussian
from ensemble_rl.models.stacked import StackedActorCritic


class ExpertTrainer:
    def __init__(
        self, model: StackedActorCritic, settings: CAPOSettings, critic_coef: float, compiled: bool
    ) -> None:
        self._model = model
        self._settings = settings
        self._critic_coef = critic_coef
        decay = settings.weight_decay
        self._actor_optimizer = StackedAdam(self._compute_actor_loss, settings, decay, compiled)
        self._critic_optimizer = StackedAdam(self._compute_critic_loss, settings, decay, compiled)

    def train_experts(
        self, experts: AdamState, batch: FlatBatch, learning_rate: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Train `experts` in place. Each stops after the epoch whose mean KL exceeds `target_kl`.

        Returns metrics, and each expert's parameters [K, P] averaged over the ends of its epochs.
        """
        target_kl = self._settings.target_kl
        is_running = torch.ones_like(experts.steps, dtype=torch.bool)  # [K, 1]
        epoch_counts = torch.zeros_like(experts.steps)
        parameter_sums = torch.zeros_like(experts.parameters)
        metric_sums: Tensor | float = 0.0
        for _ in range(self._settings.mini_epochs):
            rates = torch.where(is_running, learning_rate, -1.0)
            means = self._actor_optimizer.run_epoch(experts, batch.sample_weight, rates, batch)
            epoch_counts += is_running
            parameter_sums += is_running * experts.parameters
            metric_sums = metric_sums + torch.stack(list(means.values())) @ is_running.float()
            if target_kl:
                is_running = is_running & (means[ROLLOUT_KL_TAG][:, None] <= target_kl)
                if not is_running.any():
                    break
        metrics = dict(zip(means, (metric_sums / epoch_counts.sum()).flatten()))
        metrics["consensus/expert_epochs"] = epoch_counts.mean()
        return metrics, parameter_sums / epoch_counts

    def train_critic(
        self, critic: AdamState, batch: FlatBatch, learning_rate: Tensor
    ) -> dict[str, Tensor]:
        """Train the separate critic in place, with no early stopping."""
        rates = learning_rate.view(1, 1)
        epochs = [
            self._critic_optimizer.run_epoch(critic, batch.sample_weight, rates, batch)
            for _ in range(self._settings.mini_epochs)
        ]
        metrics = {tag: torch.cat([means[tag] for means in epochs]).mean() for tag in epochs[0]}
        metrics[SKIPPED_CRITIC_STEPS_TAG] = metrics.pop(SKIPPED_STEPS_TAG)
        return metrics

    def _compute_actor_loss(
        self, parameters: Tensor, rows: Tensor, batch: FlatBatch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        (mean, log_std), value = run_actor(self._model.actor, parameters, batch.inputs[rows])
        loss, terms = compute_ppo_loss(
            gaussian.compute_log_prob(batch.actions[rows], mean, log_std),
            mean,
            log_std,
            None if self._model.critic else value,
            batch.gather_targets(rows),
            self._settings,
            self._settings.entropy_coef,
            self._critic_coef,
        )
        kl = gaussian.compute_kl(batch.old_mean[rows], batch.old_log_std, mean, log_std)
        return loss, {ROLLOUT_KL_TAG: kl, **terms}

    def _compute_critic_loss(
        self, parameters: Tensor, rows: Tensor, batch: FlatBatch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        critic = self._model.critic
        assert critic
        layers, _ = critic.unpack_parameters(parameters)
        value = critic.run_layers(layers, batch.inputs[rows])[..., 0]
        loss = compute_value_loss(
            value, batch.old_value[rows], batch.value_target[rows], self._settings.value_clip
        )
        return 0.5 * self._critic_coef * loss, {"losses/c_loss": loss}
