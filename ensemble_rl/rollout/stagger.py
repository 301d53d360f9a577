"""Truncates the first episodes at different times, so that time-outs do not come in waves.

Otherwise all environments would be in the same phase of their episodes in each rollout.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.rollout.nan_filter import replace_non_finite
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu

# Its multiples, modulo 1, are spread evenly over any contiguous block of environments.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class EpisodeStagger:
    """Resets environments between rollouts, where their values have already been bootstrapped."""

    def __init__(self, rollout: Rollout, env: VecEnv, is_enabled: bool) -> None:
        self._rollout = rollout
        self._env = env
        is_enabled = is_enabled and env.allows_staggering
        time_limit = env.get_env_info().get("max_episode_steps", 0) if is_enabled else 0
        phase_count = max(1, time_limit // rollout.horizon)
        fractions = torch.arange(rollout.num_envs, dtype=torch.float64) * _GOLDEN_RATIO % 1
        phases = (fractions * phase_count).long().to(rollout.dones.device)
        self.is_partial = phases > 0
        """[N]: the first episode may be truncated."""
        self.lead_steps = (phase_count - 1 - phases) * rollout.horizon
        """[N]: the steps between an environment's truncation and the last one."""
        # [N]: the rollouts until the truncation, or -1 once the first episode has ended.
        self._remaining_rollouts = phases.where(self.is_partial, -1)

    def truncate_episodes(self) -> Tensor | None:
        """Call this before each rollout. Returns the mask [N] of resets, if there are any."""
        rollout = self._rollout
        mask = self._remaining_rollouts == 0
        observations = self._env.reset_envs(mask) if mask.any() else None
        if observations is None:
            return None
        rollout.observations[-1, mask] = replace_non_finite(observations[mask])
        rollout.resets[-1] |= mask
        return mask

    def count_rollout(self) -> None:
        """Call this after each rollout."""
        self._remaining_rollouts.sub_(1).clamp_(min=-1).masked_fill_(self._rollout.dones.any(0), -1)

    def env_state_dict(self) -> StateDict:
        return {"remaining_rollouts": copy_to_cpu(self._remaining_rollouts)}

    def load_env_state_dict(self, state: StateDict) -> None:
        self._remaining_rollouts.copy_(state["remaining_rollouts"])
