"""SAPG: each policy runs PPO on its own block, and the leader also trains on a follower's block.

Equations 2 to 4 of the CPO paper (arXiv 2603.01741). EPO uses this update too.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.config.ensemble_settings import SAPGSettings
from ensemble_rl.rollout.batches import Role, Sequences, build_relabeled_sequences
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils import distributed


class SAPG(PPO):
    has_static_loss = True
    settings: SAPGSettings

    def build_sequences(self, rollout: Rollout) -> list[Sequences]:
        """Add followers' sequences, under the leader's ID, to the on-policy sequences."""
        groups = super().build_sequences(rollout)
        settings = self.settings
        if self.blocks.num_policies > 1 and settings.off_policy_blocks:
            envs = self._sample_off_policy_envs()
            off_policy = build_relabeled_sequences(
                rollout,
                self.actor.model,
                envs,
                torch.full_like(envs, self.blocks.leader),
                Role.OFF_POLICY,
                settings.gamma,
                center_clip=settings.off_policy_clip == "mu",
            )
            groups.append(off_policy)
        return groups

    def get_entropy_coef(self, policy: Tensor) -> Tensor | float:
        """Add a bonus that falls linearly from c / 2 for the first follower to 0 for the leader."""
        leader = self.blocks.leader
        bonus = 0.5 * self.settings.follower_entropy_coef * (leader - policy) / max(leader, 1)
        return super().get_entropy_coef(policy) + bonus

    def _sample_off_policy_envs(self) -> Tensor:
        blocks = self.blocks
        block_count = self.settings.off_policy_blocks
        if not self.settings.off_policy_mixed:
            followers = torch.randperm(blocks.leader)[:block_count].tolist()
            return blocks.get_envs(*distributed.broadcast_object(followers))
        leader_envs = blocks.ranges[blocks.leader]  # All earlier environments are the followers'.
        shuffled = torch.randperm(leader_envs.start, device=blocks.all_envs.device)
        return shuffled[: block_count * (leader_envs.stop - leader_envs.start)]
