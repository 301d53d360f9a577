"""The assignment of policies to environments."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.models.chunking import split_evenly


class EnvBlocks:
    """One contiguous range of environments per policy. Their sizes differ by at most one.

    The leader is the last policy, so its ID is also the number of followers.
    """

    def __init__(self, num_envs: int, num_policies: int, device: torch.device) -> None:
        self.num_envs = num_envs
        self.num_policies = num_policies
        self.leader = num_policies - 1
        self.ranges = split_evenly(num_envs, num_policies)
        self.all_envs = torch.arange(num_envs, device=device)
        self.policy_of_env = torch.empty_like(self.all_envs)
        for policy, envs in enumerate(self.ranges):
            self.policy_of_env[envs] = policy

    def get_envs(self, *policies: int) -> Tensor:
        """Return the indices of these policies' environments."""
        return torch.cat([self.all_envs[self.ranges[policy]] for policy in policies])
