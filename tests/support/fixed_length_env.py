"""An environment with known episodes, some of which can be invalid."""

from math import nan

import torch

from tests.support.noise_env import NoiseEnv


class FixedLengthEnv(NoiseEnv):
    """Has a reward of 1, and episodes of `lengths` [N] steps, whose `score` is their number.

    The episodes for which `is_faulty(episode_numbers)` holds return `value` in `field`.
    """

    def __init__(self, lengths, field=None, value=nan, is_faulty=None, has_partial_reset=False):
        super().__init__(len(lengths))
        self.lengths = torch.tensor(lengths)
        self.field = field
        self.value = value
        self.is_faulty = is_faulty or (lambda episode_numbers: episode_numbers == 1)
        self.has_partial_reset = has_partial_reset
        self.clock = torch.zeros(len(lengths))
        self.episode_numbers = torch.ones(len(lengths))
        self.step_count = 0

    def reset_envs(self, mask):
        if not self.has_partial_reset:
            return None
        self._start_episodes(mask)
        return self.reset()

    def step(self, actions):
        assert actions.isfinite().all()
        self.step_count += 1
        self.clock += 1
        dones = self.clock >= self.lengths
        faults = self.is_faulty(self.episode_numbers)
        values = {
            "observation": self.reset(),
            "final_observation": self.reset(),
            "reward": torch.ones(self.num_envs),
            "score": self.episode_numbers.clone(),
        }
        if self.field in values:
            values[self.field][faults & ~dones if self.field == "observation" else faults] = (
                self.value
            )
        diverged = faults & (self.field == "diverged")
        info = {
            "final_observation": values["final_observation"],
            "episode": {"score": values["score"]},
            "diverged": diverged,
            "invalid": diverged,
        }
        self._start_episodes(dones | diverged)
        return values["observation"], values["reward"], dones | diverged, info

    def _start_episodes(self, mask):
        self.clock[mask] = 0
        self.episode_numbers += mask
