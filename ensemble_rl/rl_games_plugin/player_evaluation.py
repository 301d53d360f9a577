"""Evaluates the policy of an rl-games player, in the player's own environment."""

from __future__ import annotations

import time

import torch
from rl_games.algos_torch.players import PpoPlayerContinuous
from torch import Tensor

from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv
from ensemble_rl.envs.rl_games_env import is_late_resetting
from ensemble_rl.errors import UserError
from ensemble_rl.metrics.evaluation import EpisodeTimeout, Evaluation, evaluate

# rl-games' interface does not report a time limit. AllegroKuka's longest episode has 30,000 steps.
_DEFAULT_TIMEOUT_STEPS = 50_000


class _PlayerEnv(VecEnv):
    """Steps a single or a vectorized environment through the player, which scales the actions."""

    def __init__(self, player: PpoPlayerContinuous) -> None:
        self._player = player
        self._resets_late = is_late_resetting(player.config, player.env)

    def get_env_info(self) -> EnvInfo:
        return self._player.env_info

    def reset(self) -> Tensor:
        observations = self._player.env_reset(self._player.env)
        num_envs = self._player.get_batch_size(observations, 1)
        self._pending_resets = torch.zeros(num_envs, dtype=torch.bool, device=self._player.device)
        return self._convert_observations(observations)

    def reset_envs(self, mask: Tensor) -> Tensor | None:
        return self.reset() if len(mask) == 1 else None

    def step(self, actions: Tensor) -> StepResult:
        player = self._player
        observations, rewards, dones, _ = player.env_step(player.env, actions)
        if player.render_env:
            player.env.render(mode="human")
            time.sleep(player.render_sleep)
        observations = self._convert_observations(observations)
        dones = dones.to(player.device).flatten().bool()
        info: StepInfo = {}
        if self._resets_late:
            info["invalid"] = self._pending_resets
            self._pending_resets = dones
        if len(dones) == 1 and dones:  # A single environment does not reset itself.
            observations = self.reset()
        return observations, rewards.to(player.device).flatten(), dones, info

    def _convert_observations(self, observations: Tensor) -> Tensor:
        """Return floats [N, observations]."""
        observations = self._player._preproc_obs(observations).float()
        return observations.reshape(len(self._pending_resets), -1).to(self._player.device)


def _choose_timeout(player: PpoPlayerContinuous) -> EpisodeTimeout | None:
    key = "params.config.player.timeout_steps"
    steps = player.player_config.get("timeout_steps")
    if steps is None:
        if player.render_env:
            return None
        steps = _DEFAULT_TIMEOUT_STEPS
    elif not (isinstance(steps, int) and steps > 0):
        raise UserError(f"{key} must be an integer above 0, not {steps!r}.")
    return EpisodeTimeout(
        steps, f"Give the environment a time limit or, if its episodes are this long, raise {key}."
    )


def evaluate_games(player: PpoPlayerContinuous) -> Evaluation:
    """Run `games_num` games, and print their scores, with rl-games' summary as the last line."""

    def get_actions(observations: Tensor, resets: Tensor) -> Tensor:
        if player.is_rnn and resets.all():
            player.init_rnn()
        for state in player.states or ():
            state[:, resets] = 0
        observations = observations if player.has_batch_dimension else observations[0]
        actions = player.get_action(observations, player.is_deterministic)
        return actions if player.has_batch_dimension else actions.reshape(-1)

    timeout = _choose_timeout(player)
    life_count = player.n_game_life
    evaluation = evaluate(
        _PlayerEnv(player), get_actions, player.games_num * life_count, player.print_stats, timeout
    )
    mean_return, mean_length = map(evaluation.compute_mean, ("return", "length"))
    print(evaluation)
    print("av reward:", mean_return * life_count, "av steps:", mean_length * life_count)
    return evaluation
