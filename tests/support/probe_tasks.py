"""Variants of the example task, which are fast enough to train hundreds of times."""

import torch

from examples.reacher.task import Reacher


class PrivilegedReacher(Reacher):
    num_privileged = 2

    def observe(self, reward):
        return torch.cat((super().observe(reward), self.sim.qpos.float()), 1)
