"""An actor paired with a critic that receives privileged states."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemble_rl.models.base import Network, Prediction, WeightsT
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.models.normalization import Normalizer, normalize_inputs
from ensemble_rl.models.rl_games_network import RlGamesLayers


class Critic(nn.Module):
    """The parameters and the input statistics of an rl-games central value network."""

    def __init__(
        self, section: Mapping[str, Any], num_states: int, latent_size: int, normalize_states: bool
    ) -> None:
        super().__init__()
        self.running_mean_std = Normalizer(num_states) if normalize_states else None
        self.layers = RlGamesLayers({**section, "central_value": True}, num_states + latent_size, 0)


class AsymmetricActorCritic(Network[WeightsT]):
    """Presents an actor and a privileged critic to the rollout as one network.

    Its observations are [actor observations, privileged states], and its cell state is
    [actor cell state, critic state]. The critic reads the actor's latents, so it stays consistent
    when evolution replaces a policy.
    """

    def __init__(
        self,
        actor: Network[WeightsT],
        num_states: int,
        section: Mapping[str, Any],
        normalize_states: bool,
    ) -> None:
        super().__init__(
            actor.num_observations + num_states,
            actor.num_policies,
            actor.dtype,
            normalize_observations=False,
        )
        self.actor = actor
        self.log_std = actor.log_std
        self.value_mean_std = actor.value_mean_std
        latent_size = self._get_detached_latents().shape[1]
        self.critic = Critic(section, num_states, latent_size, normalize_states)
        self._actor_cell_width = actor.create_initial_state().cell.numel()

    @property
    def latents(self) -> nn.Parameter | None:  # type: ignore[override]
        """The actor's latents. An attribute would add a second entry for them to `state_dict`."""
        return self.actor.latents

    def create_initial_state(self, *batch_shape: int) -> LstmState:
        state = self.actor.create_initial_state(*batch_shape)
        return state._replace(cell=functional.pad(state.cell, (0, self.critic.layers.state_width)))

    def prepare_weights(self) -> WeightsT:
        return self.actor.prepare_weights()

    def update_input_statistics(self, rows: Tensor, valid: Tensor) -> None:
        self.actor.update_input_statistics(rows[:, : self.actor.num_observations], valid)
        if self.critic.running_mean_std:
            self.critic.running_mean_std.update(rows[:, self.actor.num_observations :], valid)

    def forward(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: WeightsT | None = None,
    ) -> Prediction:
        prediction = self.run_actor(observations, policy, state, resets, weights)
        value, critic_state = self.run_critic(observations, policy, state, resets)
        cell = torch.cat((prediction.state.cell, critic_state), 1)
        return prediction._replace(value=value, state=prediction.state._replace(cell=cell))

    def run_actor(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: WeightsT | None = None,
    ) -> Prediction:
        """Run only the actor. The prediction has the actor's own value estimate and state."""
        actor_observations = observations[..., : self.actor.num_observations]
        actor_state = state._replace(cell=state.cell[:, : self._actor_cell_width])
        return self.actor(actor_observations, policy, actor_state, resets, weights)

    def run_critic(
        self, observations: Tensor, policy: Tensor, state: LstmState, resets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run only the critic, and return its values [T, B] and its final state [B, width]."""
        normalizer = self.critic.running_mean_std
        scaling = normalizer.get_scaling() if normalizer else None
        inputs = normalize_inputs(observations[..., self.actor.num_observations :], scaling)
        critic_state = state.cell[:, self._actor_cell_width :]
        latents = self._get_detached_latents()[policy]
        (value,), critic_state = self.critic.layers(inputs, latents, critic_state, resets)
        return value[..., 0], critic_state

    def _get_detached_latents(self) -> Tensor:
        if self.latents is None:
            return self.log_std.new_zeros(self.num_policies, 0)
        return self.latents.detach()
