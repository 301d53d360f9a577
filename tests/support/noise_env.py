"""An environment whose outputs are random, and independent of the actions."""

from typing import NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor

from ensemble_rl.envs.base import VecEnv

_TIME_OUT_PROBABILITY = 0.12
_DONE_PROBABILITY = 0.24  # Includes the time-outs.


class Transition(NamedTuple):
    observations: Tensor
    rewards: Tensor
    dones: Tensor
    info: dict


class NoiseEnv(VecEnv):
    """Has frequent terminations and time-outs, and appends each step's result to `transitions`.

    Of the transitions that do not end an episode, `invalid_fraction` are marked invalid.
    """

    def __init__(self, num_envs, num_observations=5, num_actions=2, invalid_fraction=0.0):
        self.num_envs = num_envs
        self.num_observations = num_observations
        self.num_actions = num_actions
        self.invalid_fraction = invalid_fraction
        self.generator = torch.Generator().manual_seed(0)
        self.transitions = []

    def get_env_info(self):
        return {
            "observation_space": Box(-torch.inf, torch.inf, (self.num_observations,)),
            "action_space": Box(-1.0, 1.0, (self.num_actions,)),
        }

    def reset(self):
        return self._sample_observations()

    def step(self, actions):
        samples = torch.rand(3, self.num_envs, generator=self.generator)
        reward_sample, done_sample, invalid_sample = samples
        dones = done_sample < _DONE_PROBABILITY
        info = {
            "time_outs": done_sample < _TIME_OUT_PROBABILITY,
            "final_observation": self._sample_observations(),
            "invalid": (invalid_sample < self.invalid_fraction) & ~dones,
        }
        transition = Transition(self._sample_observations(), 100 * reward_sample, dones, info)
        self.transitions.append(transition)
        return transition

    def _sample_observations(self):
        return 3 + 2 * torch.randn(self.num_envs, self.num_observations, generator=self.generator)


class PrivilegedNoiseEnv(NoiseEnv):
    """Has 5 observations and 2 privileged states."""

    def __init__(self, num_envs):
        super().__init__(num_envs, num_observations=7, invalid_fraction=0.1)

    def get_env_info(self):
        observation_space = Box(-torch.inf, torch.inf, (5,))
        return {**super().get_env_info(), "observation_space": observation_space, "privileged": 2}
