"""A fast task that requires memory: move a point to a target that is visible only at the start."""

from __future__ import annotations

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ensemble_rl.envs.base import EnvInfo, StepInfo, StepResult, VecEnv

_DIMENSIONS = 3
_SPEED = 0.2
_EPISODE_LENGTH = 20


class RecallEnv(VecEnv):
    """The reward is 1 minus the distance to the target. Episodes time out after 20 steps."""

    def __init__(self, num_envs: int, seed: int, visible_steps: int = 2) -> None:
        self.num_envs = num_envs
        self._generator = torch.Generator().manual_seed(seed)
        self._visible_steps = visible_steps
        self._positions = torch.zeros(num_envs, _DIMENSIONS)
        self._targets = self._sample_targets()
        self._step_counts = torch.zeros(num_envs)

    def get_env_info(self) -> EnvInfo:
        return {
            "observation_space": Box(-torch.inf, torch.inf, (2 * _DIMENSIONS,)),
            "action_space": Box(-1.0, 1.0, (_DIMENSIONS,)),
        }

    def reset(self) -> Tensor:
        return self._get_observations()

    def step(self, actions: Tensor) -> StepResult:
        self._positions += _SPEED * actions.clamp(-1, 1)
        self._step_counts += 1
        rewards = 1 - (self._positions - self._targets).norm(dim=1)
        dones = self._step_counts >= _EPISODE_LENGTH
        info: StepInfo = {"time_outs": dones, "final_observation": self._get_observations()}
        self._positions[dones] = 0
        self._step_counts[dones] = 0
        self._targets[dones] = self._sample_targets()[dones]
        return self._get_observations(), rewards, dones, info

    def _sample_targets(self) -> Tensor:
        return 2 * torch.rand(self._positions.shape, generator=self._generator) - 1

    def _get_observations(self) -> Tensor:
        is_visible = (self._step_counts < self._visible_steps)[:, None]
        return torch.cat((self._positions, self._targets * is_visible), 1)
