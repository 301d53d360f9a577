"""Collects a fixed number of valid episodes from each environment of an evaluation."""

from __future__ import annotations

import torch
from torch import Tensor

from ensemble_rl.envs.base import StepInfo
from ensemble_rl.errors import DivergenceError
from ensemble_rl.rollout.nan_filter import is_out_of_range

MAX_CONSECUTIVE_FAULTS = 20
"""An environment is dropped after this many invalid episodes in a row."""


class EvaluationEpisodes:
    """Gives each environment a quota, because the first episodes to end are the shortest.

    An invalid episode does not count toward the quota.
    """

    def __init__(self, episode_count: int, num_envs: int, device: torch.device) -> None:
        self._env_indices = torch.arange(num_envs, device=device)
        self._quotas = episode_count // num_envs + (self._env_indices < episode_count % num_envs)
        self._valid_counts = torch.zeros_like(self._quotas)
        self._consecutive_faults = torch.zeros_like(self._quotas)
        self._returns = torch.zeros(num_envs, dtype=torch.float64, device=device)
        self._lengths = torch.zeros_like(self._returns)
        self._running_steps = torch.zeros_like(self._quotas)  # includes invalid transitions
        self._results: list[dict[str, Tensor]] = []
        self._result_envs: list[Tensor] = []
        self.pending_envs = self._quotas > 0
        """[N]: the environment has yet to fill its quota, and has not been dropped."""
        self.invalid_envs = torch.zeros_like(self.pending_envs)
        """[N]: the running episode has had a fault."""
        self.invalid_count = 0
        self._dropped_count = 0
        self._first_cause = ""

    def record_step(
        self, bad_observations: Tensor, rewards: Tensor, dones: Tensor, info: StepInfo
    ) -> int:
        """Add one step [N], and return the number of valid episodes that it completes.

        `bad_observations` marks the invalid observations that the step's actions were chosen for.
        """
        valid = ~info.get("invalid", torch.zeros_like(dones))
        self._record_faults(_find_faults(bad_observations, rewards, dones, valid, info))
        self._returns += torch.where(valid, rewards, 0)
        self._lengths += valid
        self._running_steps += 1
        completed = dones & valid & ~self.invalid_envs & self.pending_envs
        completed_count = int(completed.sum())
        if completed_count:
            metrics = {"return": self._returns, "length": self._lengths, **info.get("episode", {})}
            self._results.append({name: values[completed] for name, values in metrics.items()})
            self._result_envs.append(self._env_indices[completed])
            self._valid_counts += completed
            self._consecutive_faults.masked_fill_(completed, 0)
            self.pending_envs &= self._valid_counts < self._quotas
        # An end on an invalid transition without a fault completes nothing, so the timeout runs on.
        self._running_steps.masked_fill_(completed, 0)
        self.restart(dones)
        return completed_count

    def restart(self, mask: Tensor) -> None:
        """Start new episodes in `mask` [N]."""
        self._running_steps.masked_fill_(mask & self.invalid_envs, 0)
        for values in (self._returns, self._lengths, self.invalid_envs):
            values.masked_fill_(mask, 0)

    def get_max_running_steps(self) -> int:
        """Return the most steps that a pending environment has taken without ending an episode."""
        return int((self._running_steps * self.pending_envs).max())

    def get_results(self) -> tuple[dict[str, Tensor], Tensor]:
        """Return the metrics of the valid episodes, and the environment of each."""
        metrics = {
            name: torch.cat([result[name] for result in self._results]).cpu()
            for name in self._results[0]
        }
        return metrics, torch.cat(self._result_envs).cpu()

    def format_faults(self) -> str:
        suffix = f" Dropped environments: {self._dropped_count}." if self._dropped_count else ""
        return (
            f"NaN, infinity or an out-of-range value in {self._first_cause}. "
            f"Invalid episodes, which the scores exclude: {self.invalid_count:,}.{suffix}"
        )

    def _record_faults(self, faults_by_cause: dict[str, Tensor]) -> None:
        faults = torch.stack(list(faults_by_cause.values())) & ~self.invalid_envs  # [causes, N]
        if not faults.any():
            return
        self.invalid_envs |= faults.any(0)
        faults &= self.pending_envs
        if not self._first_cause:
            causes = (cause for cause, mask in zip(faults_by_cause, faults) if mask.any())
            self._first_cause = next(causes, "")
        self.invalid_count += int(faults.any(0).sum())
        self._consecutive_faults += faults.any(0)
        dropped = self._consecutive_faults >= MAX_CONSECUTIVE_FAULTS
        self.pending_envs &= ~dropped
        self._dropped_count = int(dropped.sum())
        env_count = int(self._quotas.count_nonzero())
        if 2 * self._dropped_count > env_count:
            raise DivergenceError(
                f"{self._dropped_count} of {env_count} environments had {MAX_CONSECUTIVE_FAULTS} "
                "invalid episodes in a row, beginning with NaN, infinity or an out-of-range value "
                f"in {self._first_cause}. Correct the task or its task.env settings."
            )


def _find_faults(
    bad_observations: Tensor, rewards: Tensor, dones: Tensor, valid: Tensor, info: StepInfo
) -> dict[str, Tensor]:
    """Return the masks [N] of one step's faults, by the quantity that is invalid."""
    faults = {}
    if "diverged" in info:
        faults["the simulator's state"] = info["diverged"]
    # An invalid transition lies between two episodes, so its values belong to neither.
    faults["an observation"] = bad_observations & valid
    faults["a reward"] = is_out_of_range(rewards) & valid
    if (ends := dones & valid).any():
        if "final_observation" in info:
            faults["a final observation"] = is_out_of_range(info["final_observation"]).any(1) & ends
        for name, values in info.get("episode", {}).items():
            faults[f"the metric {name}"] = is_out_of_range(values) & ends
    return faults
