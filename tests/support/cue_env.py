"""A task that only a recurrent policy can solve, with a known optimum for a feedforward policy."""

import torch
from gymnasium.spaces import Box

from ensemble_rl.envs.base import VecEnv

EPISODE_LENGTH = 5  # Not a divisor of the horizon, so episodes span sequences and rollouts.


class CueEnv(VecEnv):
    """The first observation is a cue in [-1, 1], and the others are 0.

    Each later step has the reward 1 - 2 |action - cue|. Without memory the best action is 0, whose
    expected return is 0. The optimal return is 4.
    """

    def __init__(self, num_envs, seed):
        self.num_envs = num_envs
        self._generator = torch.Generator().manual_seed(seed)
        self._cues = torch.zeros(num_envs, 1)
        self._step_index = 0

    def get_env_info(self):
        return {"observation_space": Box(-1.0, 1.0, (1,)), "action_space": Box(-1.0, 1.0, (1,))}

    def reset(self):
        self._step_index = 0
        return self._cues.uniform_(-1, 1, generator=self._generator).clone()

    def step(self, actions):
        errors = (actions.clamp(-1, 1) - self._cues).abs()[:, 0]
        rewards = (1 - 2 * errors) * (self._step_index > 0)
        self._step_index += 1
        is_done = self._step_index == EPISODE_LENGTH
        observations = self.reset() if is_done else torch.zeros_like(self._cues)
        return observations, rewards, torch.full((self.num_envs,), is_done), {}
