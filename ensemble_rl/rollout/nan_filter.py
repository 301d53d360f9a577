"""Excludes episodes with NaN, infinite or out-of-range values, and rows with outliers."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import torch
from torch import Tensor

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.models.normalization import MAX_VALID_MAGNITUDE
from ensemble_rl.rollout.outlier_filter import OutlierFilter
from ensemble_rl.rollout.outlier_limits import MIN_OUTLIER_MAGNITUDE
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.utils.state_dict import StateDict, copy_to_cpu


class FaultReport(NamedTuple):
    """The faults of one rollout. Its counts include the outliers."""

    episode_count: int = 0
    excluded_row_count: int = 0
    first_cause: str = ""
    """The quantity that became invalid first."""
    outlier_episode_count: int = 0
    outlier_cause: str = ""
    """The quantity that had the first outlier."""


class NanFilter:
    """Runs after the rollout, so that a step has no extra work and no host synchronization."""

    def __init__(self, rollout: Rollout, env: VecEnv) -> None:
        self._rollout = rollout
        self._env = env
        # [N]: the running episode is invalid, and the environment could not be reset.
        self._invalid_episode_mask = torch.zeros_like(rollout.dones[0])
        self._outlier_filter = OutlierFilter(rollout)

    def filter_rollout(self) -> FaultReport:
        """Mark the faulty rows invalid, and remove their values from the buffers."""
        self._outlier_filter.decay_counts()
        has_faults, has_large_values = self._scan_buffers()
        report = self._filter_episodes() if has_faults else FaultReport()
        if has_large_values:
            report = self._filter_outliers(report)
        return report

    def env_state_dict(self) -> StateDict:
        return {
            "invalid_episode_mask": copy_to_cpu(self._invalid_episode_mask),
            "outliers": self._outlier_filter.state_dict(),
        }

    def load_env_state_dict(self, state: StateDict) -> None:
        self._invalid_episode_mask.copy_(state["invalid_episode_mask"])
        if state["outliers"] is not None:
            self._outlier_filter.load_state_dict(state["outliers"])

    def _filter_episodes(self) -> FaultReport:
        """Mark each episode invalid from its first fault until it ends or is reset."""
        rollout = self._rollout
        bad_observations = is_out_of_range(rollout.observations).any(2)  # [H + 1, N]
        faults_by_cause = {
            "the simulator's state": rollout.diverged,
            "an observation": bad_observations[1:].clone(),
            "a reward": is_out_of_range(rollout.rewards),
        }
        faults_by_cause["an observation"][0] |= bad_observations[0]
        if rollout.final_observations is not None:
            bad_final = is_out_of_range(rollout.final_observations).any(2)
            faults_by_cause["a final observation"] = bad_final & rollout.time_outs
            rollout.final_observations.masked_fill_(bad_final[..., None], 0)

        faults = torch.stack(list(faults_by_cause.values()))  # [causes, H, N]
        is_invalid = self._invalid_episode_mask
        excluded = torch.zeros_like(rollout.valid)
        episode_counts = torch.zeros_like(is_invalid, dtype=torch.long)
        for t, has_fault in enumerate(faults.any(0)):
            episode_counts += has_fault & ~is_invalid
            excluded[t] = is_invalid | has_fault
            is_invalid.copy_(excluded[t] & (~rollout.resets[t + 1] | bad_observations[t + 1]))
        rollout.valid &= ~excluded
        rollout.observations.masked_fill_(bad_observations[..., None], 0)
        rollout.rewards.masked_fill_(excluded, 0)
        self._reset_invalid_envs()

        first_cause = _find_first_cause(faults_by_cause) or "an episode that became invalid earlier"
        return FaultReport(int(episode_counts.sum()), int(excluded.sum()), first_cause)

    def _filter_outliers(self, report: FaultReport) -> FaultReport:
        """Exclude the rows with outliers, and add them to `report`."""
        faults_by_cause = self._outlier_filter.filter_rollout()
        cause = _find_first_cause(faults_by_cause)
        if not cause:
            return report
        excluded = torch.stack(list(faults_by_cause.values())).any(0)  # [H, N]
        episode_indices = self._rollout.resets[:-1].cumsum(0)
        rows_per_episode = torch.zeros_like(self._rollout.resets, dtype=torch.long)
        rows_per_episode.scatter_add_(0, episode_indices, excluded.long())
        episode_count = int(rows_per_episode.count_nonzero())
        return FaultReport(
            episode_count=report.episode_count + episode_count,
            excluded_row_count=report.excluded_row_count + int(excluded.sum()),
            first_cause=report.first_cause or cause,
            outlier_episode_count=episode_count,
            outlier_cause=cause,
        )

    def _scan_buffers(self) -> list[bool]:
        """Return whether any episode is faulty, and whether any value could be an outlier."""
        rollout = self._rollout
        buffers = (rollout.observations, rollout.rewards, rollout.final_observations)
        extremes = [value for buffer in buffers if buffer is not None for value in buffer.aminmax()]
        peak = torch.stack(extremes).abs().max()
        has_faults = (
            is_out_of_range(peak) | rollout.diverged.any() | self._invalid_episode_mask.any()
        )
        return torch.stack((has_faults, ~(peak < MIN_OUTLIER_MAGNITUDE))).tolist()

    def _reset_invalid_envs(self) -> None:
        rollout = self._rollout
        mask = self._invalid_episode_mask
        observations = self._env.reset_envs(mask) if mask.any() else None
        if observations is not None:
            rollout.observations[-1, mask] = replace_non_finite(observations[mask])
            rollout.dones[-1] |= mask
            rollout.resets[-1] |= mask
            mask.zero_()


def replace_non_finite(observations: Tensor, out: Tensor | None = None) -> Tensor:
    """Replace NaN and infinity by a finite value that `NanFilter` still detects.

    This guarantees that no environment receives a NaN action.
    """
    limit = MAX_VALID_MAGNITUDE
    return torch.nan_to_num(observations, limit, limit, -limit, out=out)


def is_out_of_range(values: Tensor) -> Tensor:
    return ~(values.abs() < MAX_VALID_MAGNITUDE)  # A comparison with NaN is false.


def _find_first_cause(faults_by_cause: Mapping[str, Tensor]) -> str:
    """Return the key of the mask [H, N] that is set earliest, or "" if none is set."""
    has_fault = torch.stack([mask.any(1) for mask in faults_by_cause.values()], 1)  # [H, causes]
    indices = has_fault.nonzero()
    return list(faults_by_cause)[int(indices[0, 1])] if len(indices) else ""
