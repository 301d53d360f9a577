"""CPO: SAPG with each follower coupled to the leader, and separated from the other followers.

Equations 9 to 12 of the CPO paper (arXiv 2603.01741). The update is `PPO.update`.
"""

from __future__ import annotations

from math import exp, log
from typing import Any, Container, Mapping

import torch
from torch import Tensor, nn

from ensemble_rl.algorithms.discriminator_trainer import DiscriminatorTrainer
from ensemble_rl.algorithms.optimization import Metrics, SampleMetrics, load_optimizer_state
from ensemble_rl.algorithms.sapg import SAPG
from ensemble_rl.config.ensemble_settings import CPOSettings
from ensemble_rl.models import gaussian
from ensemble_rl.models.base import Prediction
from ensemble_rl.models.builder import load_network
from ensemble_rl.rollout.batches import Minibatch, Role, Sequences, build_relabeled_sequences
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict

_MAX_ADVANTAGE_WEIGHT = 100.0
_MIN_COUPLING_COEF = 1e-6
_MAX_COUPLING_COEF = 1.0
_MAX_LOG_COUPLING_STEP = log(2)


class CPO(SAPG):
    has_static_loss = True
    settings: CPOSettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings = self.settings
        self._beta = torch.zeros_like(self.learning_rate)
        self.coupling_coef = settings.coupling_coef
        self.discriminator: DiscriminatorTrainer | None = None
        if settings.adversarial_reward_coef and self.blocks.num_policies > 1:
            self.discriminator = DiscriminatorTrainer(
                self.actor.model,
                settings.discriminator_units,
                self.model.dtype,
                settings.learning_rate,
                self.create_static_step,
            )

    @property
    def coupling_coef(self) -> float:
        return self._coupling_coef

    @coupling_coef.setter
    def coupling_coef(self, value: float) -> None:
        self._coupling_coef = value
        self._beta.fill_(value)  # A replayed step reads this copy on the device.

    def build_sequences(self, rollout: Rollout) -> list[Sequences]:
        """Add the leader's sequences, under the followers' IDs, to SAPG's."""
        groups = super().build_sequences(rollout)
        if self.blocks.num_policies > 1 and self.coupling_coef:
            groups.append(self._build_coupling_sequences(rollout))
        return groups

    def compute_rewards(self, rollout: Rollout) -> Tensor:
        """Eq. 12: add lambda_adv * log D(own ID | s, a) to the followers' rewards."""
        rewards = super().compute_rewards(rollout)
        if self.discriminator is None:
            return rewards
        follower_envs = self.blocks.get_envs(*range(self.blocks.leader))
        log_likelihoods = self.discriminator.compute_log_likelihoods(rollout, follower_envs)
        bonus = self.settings.adversarial_reward_coef * log_likelihoods
        return rewards.index_add(1, follower_envs, bonus)

    def compute_loss(
        self, batch: Minibatch, prediction: Prediction, log_prob: Tensor
    ) -> tuple[Tensor, SampleMetrics]:
        """Compute Eq. 10 for each follower F, with the weight beta of Eq. 11:

            L_F = L_SAPG,F - beta * E_{(s, a) ~ leader}[log pi_F(a|s) * exp(A_F(s, a) / lambda_f)]

        The coupling samples are the leader's (s, a) under F's ID. All others have SAPG's loss.
        """
        settings = self.settings
        sequences = batch.sequences
        is_coupling = sequences.role == Role.COUPLING

        weight = (sequences.advantage / settings.forward_kl_temperature).exp()
        coupling_loss = -log_prob * weight.clamp(max=_MAX_ADVANTAGE_WEIGHT)

        sapg_sequences = sequences._replace(
            advantage=self._add_reverse_kl_penalty(batch, log_prob),
            valid=sequences.valid & ~is_coupling,
        )
        sapg_batch = batch._replace(sequences=sapg_sequences)
        sapg_loss, metrics = super().compute_loss(sapg_batch, prediction, log_prob)

        beta = self._beta * sequences.sample_weight
        metrics["losses/coupling"] = (coupling_loss, sequences.valid & is_coupling)
        return torch.where(is_coupling, beta * coupling_loss, sapg_loss), metrics

    def after_update(self, rollout: Rollout, diagnostics: Mapping[str, float]) -> Metrics:
        """Train the discriminator, and adapt beta to `target_ess_rate`."""
        settings = self.settings
        metrics: Metrics = {}
        if self.discriminator:
            metrics.update(self.discriminator.update(rollout, settings.effective_minibatch_size))
        ess_rate = diagnostics.get("ensemble/ess_rate")
        if settings.target_ess_rate and ess_rate:
            self.coupling_coef = adapt_coupling_coef(
                self.coupling_coef, ess_rate, settings.target_ess_rate
            )
            metrics["ensemble/coupling_coef"] = self.coupling_coef
        return metrics

    def get_networks(self) -> list[nn.Module]:
        networks = super().get_networks()
        return [*networks, self.discriminator.network] if self.discriminator else networks

    def state_dict(self) -> StateDict:
        discriminator = self.discriminator
        return {
            **super().state_dict(),
            "coupling_coef": self.coupling_coef,
            "discriminator": discriminator and discriminator.network.state_dict(),
            "discriminator_optimizer": discriminator and discriminator.optimizer.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        if state["coupling_coef"] is not None and self.settings.target_ess_rate:
            self.coupling_coef = state["coupling_coef"]
        if state["discriminator"] is not None and self.discriminator:
            load_network(self.discriminator.network, state["discriminator"])
            load_optimizer_state(self.discriminator.optimizer, state["discriminator_optimizer"])

    def apply_changed_settings(self, changed_keys: Container[str]) -> None:
        super().apply_changed_settings(changed_keys)
        if "coupling_coef" in changed_keys:
            self.coupling_coef = self.settings.coupling_coef

    def _build_coupling_sequences(self, rollout: Rollout) -> Sequences:
        follower_count = self.blocks.leader
        envs = self.blocks.get_envs(self.blocks.leader)
        if self.settings.couple_to_one_follower:
            # An even random assignment with weight M - 1 has the same expected loss.
            order = torch.randperm(len(envs), device=envs.device)
            followers = (order + int(torch.randint(follower_count, ()))) % follower_count
            weight = follower_count
        else:
            followers = torch.arange(follower_count, device=envs.device)
            followers = followers.repeat_interleave(len(envs))
            envs = envs.repeat(follower_count)
            weight = 1
        sequences = build_relabeled_sequences(
            rollout, self.actor.model, envs, followers, Role.COUPLING, self.settings.gamma
        )
        return sequences._replace(sample_weight=weight * sequences.sample_weight)

    def _add_reverse_kl_penalty(self, batch: Minibatch, log_prob: Tensor) -> Tensor:
        """Return the advantages [L, S], minus lambda_r (log pi_F - log pi_L) for the followers."""
        sequences = batch.sequences
        temperature = self.settings.reverse_kl_temperature
        if not temperature:
            return sequences.advantage
        leader_ids = torch.full_like(sequences.policy, self.blocks.leader)
        with torch.no_grad():  # The penalty moves only the follower.
            leader = self.predict(batch, leader_ids)
            leader_log_prob = gaussian.compute_log_prob(batch.actions, leader.mean, leader.log_std)
        penalized = sequences.advantage - temperature * (log_prob - leader_log_prob)
        return torch.where(sequences.policy != leader_ids, penalized, sequences.advantage)


def adapt_coupling_coef(coupling_coef: float, ess_rate: float, target: float) -> float:
    """Return beta after one step toward the target ESS rate.

    -log ESS is a divergence between the leader and the followers, and falls roughly as a power of
    beta. So a step in log beta equal to the log error suits every task.
    """
    log_error = log(max(-log(ess_rate), 1e-9) / -log(target))
    step = min(max(log_error, -_MAX_LOG_COUPLING_STEP), _MAX_LOG_COUPLING_STEP)
    return min(max(coupling_coef * exp(step), _MIN_COUPLING_COEF), _MAX_COUPLING_COEF)
