"""Runs a checkpoint's leader, or another of its policies, in an environment."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Sequence

import torch
from rl_games.algos_torch.players import PpoPlayerContinuous
from torch import Tensor

from ensemble_rl.agents.registry import build_network
from ensemble_rl.envs.base import VecEnv
from ensemble_rl.metrics.evaluation import EpisodeTimeout, Evaluation, evaluate
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.builder import ModelBuilder, load_network
from ensemble_rl.models.chunking import predict_in_chunks
from ensemble_rl.runs import checkpoints
from ensemble_rl.utils.state_dict import StateDict

_MIN_TIMEOUT_STEPS = 10_000
# AllegroKuka restarts its clock at each of up to 50 goals.
_TIME_LIMITS_PER_TIMEOUT = 100


class LeaderPlayer(PpoPlayerContinuous):
    model: ActorCritic
    env: VecEnv

    def __init__(self, params: dict[str, Any]) -> None:
        params["config"]["device_name"] = params["config"]["device"]
        super().__init__(params)
        self._requested_policy = self.player_config.get("policy")
        self.policy = (
            self.model.leader if self._requested_policy is None else self._requested_policy
        )
        """The policy's index in its run."""
        policy_id = min(self.policy, self.model.leader)  # A population has one policy per network.
        self._policy_ids = torch.full((self.config["num_actors"],), policy_id, device=self.device)
        self.reset()

    def load_networks(self, params: dict[str, Any]) -> None:
        self.config["network"] = ModelBuilder(build_network, params)

    def restore(self, fn: str) -> None:
        checkpoint = checkpoints.load_checkpoint(Path(fn))
        self.set_weights(checkpoint)
        self.env.set_env_state(checkpoint["env_state"])

    def set_weights(self, weights: StateDict) -> None:
        self.policy, state = checkpoints.select_policy(weights, self._requested_policy)
        load_network(self.model, state["model"])
        self.reset()

    @torch.no_grad()
    def reset(self) -> None:
        """Clear the LSTM state, and apply any change to the model's parameters."""
        self._weights = self.model.prepare_weights()
        self._state = self.model.create_initial_state(len(self._policy_ids))

    def get_action(
        self, obs: Tensor, is_deterministic: bool = False, resets: Tensor | None = None
    ) -> Tensor:
        """Map `obs` [N, observations] to actions. `resets` [N] marks the start of an episode."""
        obs = obs[:, : self.model.num_observations]  # Any further columns are privileged.
        if resets is None:
            resets = torch.zeros_like(self._policy_ids, dtype=torch.bool)
        prediction = predict_in_chunks(
            self.model, obs[None], self._policy_ids, self._state, resets[None], self._weights
        )
        self._state = prediction.state
        actions = prediction.mean[0]
        if not is_deterministic:
            actions = actions + torch.randn_like(actions) * prediction.log_std.exp()
        return actions

    def run(
        self,
        step_callbacks: Sequence[Callable[[], None]] = (),
        metric: str = "return",
        is_interactive: bool = False,
    ) -> Evaluation:
        """Evaluate `player.games_num` episodes, and call `step_callbacks` after each step.

        `metric` must be an episode metric. With `is_interactive`, the user ends the evaluation, so
        episodes have no default timeout.
        """

        def get_actions(observations: Tensor, resets: Tensor) -> Tensor:
            return self.get_action(observations, self.is_deterministic, resets)

        self.reset()
        show_progress = self.config["print_stats"]
        timeout = self._choose_timeout(is_interactive)
        return evaluate(
            self.env, get_actions, self.games_num, show_progress, timeout, metric, step_callbacks
        )

    def _choose_timeout(self, is_interactive: bool) -> EpisodeTimeout | None:
        time_limit = self.env_info.get("max_episode_steps", 0)
        steps = self.player_config.get("timeout_steps")
        if steps is None:
            if is_interactive:
                return None
            steps = max(_MIN_TIMEOUT_STEPS, _TIME_LIMITS_PER_TIMEOUT * time_limit)
        cause = (
            f"The task's time limit of {time_limit:,} steps has not ended it."
            if time_limit
            else "The task declares no time limit: set one with +task.env.max_episode_steps=N."
        )
        key = "train.params.config.player.timeout_steps"
        return EpisodeTimeout(steps, f"{cause} If its episodes are this long, raise {key}.")
