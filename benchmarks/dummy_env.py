"""An environment with negligible cost, so that a benchmark times only the learner."""

from __future__ import annotations

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv

_EPISODE_LENGTH = 400
_STORED_STEP_COUNT = 7


class DummyEnv(VecEnv):
    """Cycles through precomputed noise. Episodes end at staggered steps, as in a long run."""

    def __init__(
        self,
        num_envs: int,
        num_observations: int,
        num_actions: int,
        has_time_outs: bool,
        device: str,
    ) -> None:
        shape = (_STORED_STEP_COUNT, num_envs)
        self._observations = torch.randn(*shape, num_observations, device=device)
        self._rewards = torch.randn(shape, device=device)
        self._terminal_steps = torch.randint(_EPISODE_LENGTH, (num_envs,), device=device)
        self._num_actions = num_actions
        self._has_time_outs = has_time_outs
        self._step_count = 0

    def get_env_info(self) -> EnvInfo:
        return {
            "observation_space": Box(-torch.inf, torch.inf, self._observations.shape[2:]),
            "action_space": Box(-1.0, 1.0, (self._num_actions,)),
        }

    def reset(self) -> Tensor:
        return self._observations[0]

    def step(self, actions: Tensor) -> StepResult:
        self._step_count += 1
        index = self._step_count % _STORED_STEP_COUNT
        observations = self._observations[index]
        dones = self._terminal_steps == self._step_count % _EPISODE_LENGTH
        info: StepInfo = {}
        if self._has_time_outs:
            info = {"time_outs": dones, "final_observation": observations}
        return observations, self._rewards[index], dones, info
