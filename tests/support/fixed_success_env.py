"""An environment that gives each policy the fitness that a test sets."""

import torch

from tests.support.noise_env import NoiseEnv

_BLOCK_SIZE = 4


class FixedSuccessEnv(NoiseEnv):
    """Has 4 environments per policy. The episodes of policy k end with `successes[k]` successes.

    The reward falls as the successes rise, so a fitness based on returns ranks in reverse.
    """

    def __init__(self, successes, episode_length=4):
        super().__init__(len(successes) * _BLOCK_SIZE)
        self.successes = list(successes)
        self.stage = 0
        self.episode_lengths = torch.full((self.num_envs,), episode_length)
        self._step_counts = torch.zeros_like(self.episode_lengths)

    def step(self, actions):
        observations, reward_noise, _, _ = super().step(actions)
        self._step_counts += 1
        dones = self._step_counts >= self.episode_lengths
        self._step_counts[dones] = 0
        successes = torch.tensor(self.successes, dtype=torch.float32).repeat_interleave(_BLOCK_SIZE)
        curriculum = {"curriculum_stage": self.stage, "success_tolerance": 0.075 * 0.9**self.stage}
        info = {"episode": {"successes": successes}, "curriculum": curriculum}
        return observations, reward_noise / 100 - 10 * successes, dones, info
