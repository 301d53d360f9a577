"""Excludes transitions with finite outliers, which would dominate the running statistics."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.rollout.outlier_limits import OutlierLimits, Recurrence
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict

# Excluding a rare valid observation costs two rows, but excluding a rare valid bonus would hide the
# task's goal. So rewards are accepted at a greater size, and however rarely they recur.
_OBSERVATION_RECURRENCE = Recurrence(limit_factor=100, decay=0.95)
_REWARD_RECURRENCE = Recurrence(limit_factor=1e4, decay=1.0)


class OutlierFilter:
    """Unlike a NaN, an outlier may be valid data, so its episode continues and is not reset."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        device = rollout.rewards.device
        column_count = rollout.observations.shape[2]
        self._observation_limits = OutlierLimits(column_count, _OBSERVATION_RECURRENCE, device)
        self._reward_limits = OutlierLimits(1, _REWARD_RECURRENCE, device)

    def decay_counts(self) -> None:
        """Call once per rollout."""
        self._observation_limits.decay_counts()
        self._reward_limits.decay_counts()

    def filter_rollout(self) -> dict[str, Tensor]:
        """Mark the transitions with outliers invalid, and return their masks [H, N] by cause."""
        rollout = self._rollout
        faults_by_cause = self._filter_observations()
        # After the observations, so that the rewards of an exploding simulator never recur.
        magnitudes = rollout.rewards.abs().masked_fill_(~rollout.valid, 0)
        limit = self._reward_limits.update(magnitudes[..., None], rollout.valid)
        faults_by_cause["a reward"] = magnitudes >= limit
        rollout.valid &= ~faults_by_cause["a reward"]
        for faults in faults_by_cause.values():
            rollout.rewards.masked_fill_(faults, 0)
        return faults_by_cause

    def state_dict(self) -> StateDict:
        return {
            "observations": self._observation_limits.state_dict(),
            "rewards": self._reward_limits.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._observation_limits.load_state_dict(state["observations"])
        self._reward_limits.load_state_dict(state["rewards"])

    def _filter_observations(self) -> dict[str, Tensor]:
        rollout = self._rollout
        valid = rollout.valid
        bootstraps = valid & ~rollout.dones
        is_used = torch.zeros_like(rollout.resets)  # [H + 1, N]
        is_used[:-1] = valid
        is_used[1:] |= bootstraps
        magnitudes = rollout.observations.abs().masked_fill_(~is_used[..., None], 0)

        # A final observation is a sample of its columns, in place of the next episode's first.
        samples, has_sample = magnitudes, is_used
        if rollout.final_observations is not None:
            has_final = valid & rollout.time_outs
            final_magnitudes = rollout.final_observations.abs()
            final_magnitudes.masked_fill_(~has_final[..., None], 0)
            samples = torch.cat((magnitudes[:1], magnitudes[1:].maximum(final_magnitudes)))
            has_sample = torch.cat((is_used[:1], is_used[1:] | has_final))
        limits = self._observation_limits.update(samples, has_sample)

        is_outlier = (magnitudes >= limits).any(2)
        faults_by_cause = {
            "an observation": (is_outlier[:-1] & valid) | (is_outlier[1:] & bootstraps)
        }
        # Clamped, an outlier has the same normalized value, so the LSTM replays its rollout. The
        # last step starts the next rollout, where it must be detected again.
        rollout.observations[:-1].clamp_(-limits, limits)
        if rollout.final_observations is not None:
            faults_by_cause["a final observation"] = (final_magnitudes >= limits).any(2)
        for faults in faults_by_cause.values():
            valid &= ~faults
        return faults_by_cause
