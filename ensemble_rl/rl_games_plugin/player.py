"""Runs one policy of a checkpoint in the player of rl-games."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import torch
from rl_games.algos_torch.players import PpoPlayerContinuous
from torch import Tensor, nn

from ensemble_rl.agents.registry import build_network
from ensemble_rl.config.network_compatibility import CheckpointUse, require_same_network
from ensemble_rl.envs import state_codec
from ensemble_rl.envs.rl_games_env import require_supported_env
from ensemble_rl.errors import UserError
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.builder import load_network
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.rl_games_plugin.agent_config import translate_params
from ensemble_rl.rl_games_plugin.player_evaluation import evaluate_games
from ensemble_rl.rollout.nan_filter import replace_non_finite
from ensemble_rl.runs import checkpoints

_UNLIMITED_GAMES = 1_000_000_000  # the default games_num of rl-games


class PluginPlayer(PpoPlayerContinuous):
    """Runs the leader, or the policy that `params.config.player.policy` selects."""

    def __init__(self, algo_name: str, params: dict[str, Any]) -> None:
        rl_games_config = params["config"]
        device = rl_games_config.setdefault("device_name", rl_games_config.get("device", "cuda:0"))
        # Evaluation scripts change num_actors, and the size constraints of training do not apply.
        config = {
            **rl_games_config,
            "num_actors": max(4, rl_games_config.get("num_policies", 0)),
            "minibatch_size": None,
            "device": device,
        }
        self._translated_params = translate_params(algo_name, {**params, "config": config})
        super().__init__(params)
        if self.render_env and not hasattr(self.env, "render"):
            raise UserError(
                "params.config.player.render is True, but the environment has no render method."
            )

    def run(self) -> None:
        """Evaluate `games_num` games. Open-ended play and checkpoint monitoring are rl-games'."""
        if self.games_num >= _UNLIMITED_GAMES or self.dir_to_monitor:
            super().run()
        else:
            evaluate_games(self)

    def load_networks(self, params: dict[str, Any]) -> None:
        self.config["network"] = self  # rl-games calls this object's `build`.

    def build(self, sizes: Mapping[str, Any]) -> nn.Module:
        """Return a placeholder model, which `set_weights` replaces."""
        require_supported_env(self.env_info)
        return SinglePolicyModel(self._build_network(num_policies=1), 0)

    def restore(self, fn: str) -> None:
        checkpoint = checkpoints.load_checkpoint(Path(fn))
        self.set_weights(checkpoint)
        if self.env is not None and checkpoint["env_state"] is not None:
            self.env.set_env_state(
                state_codec.decode_state(checkpoint["env_state"], self.device_name)
            )

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        config = {"train": {"params": self._translated_params}}
        require_same_network(weights, config, CheckpointUse.EVALUATION)
        policy, state = checkpoints.select_policy(weights, self.player_config.get("policy"))
        network = self._build_network(num_policies=len(state["model"]["log_std"]))
        load_network(network, state["model"])
        self.model = SinglePolicyModel(network, min(policy, network.leader)).to(self.device)

    def _build_network(self, num_policies: int) -> ActorCritic:
        config = {**self._translated_params["config"], "num_policies": num_policies}
        params = {**self._translated_params, "config": config}
        return build_network(params, self.obs_shape[0], self.actions_num)


class SinglePolicyModel(nn.Module):
    """Adapts one policy of a network to the model interface that rl-games' player calls."""

    def __init__(self, network: ActorCritic, policy: int) -> None:
        super().__init__()
        self.network = network
        self.a2c_network = network.a2c_network
        self.is_rnn = network.is_rnn
        self._policy = policy

    def get_default_rnn_state(self) -> list[Tensor]:
        return list(self.network.create_initial_state(1, 1))

    def forward(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Map `obs` [N, observations] and `rnn_states`, each [1, N, units], to actions."""
        # rl-games adds no batch dimension to a single observation of size 1.
        observations = replace_non_finite(torch.atleast_2d(inputs["obs"].float()))
        state = self.network.create_initial_state(len(observations))
        if inputs["rnn_states"]:
            pairs = zip(state, inputs["rnn_states"])
            state = LstmState(*(tensor.copy_(previous[0]) for tensor, previous in pairs))
        policy = torch.full((len(observations),), self._policy, device=observations.device)
        resets = torch.zeros_like(policy, dtype=torch.bool)[None]
        mean, log_std, _, state = self.network(observations[None], policy, state, resets)
        return {
            "mus": mean[0],
            "actions": torch.normal(mean[0], log_std.exp()),
            "rnn_states": [tensor[None] for tensor in state] if self.is_rnn() else None,
        }
