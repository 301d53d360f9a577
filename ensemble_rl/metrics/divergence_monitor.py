"""Warns of numerical faults, and ends a run whose iterations keep failing."""

from __future__ import annotations

import math
import sys
from typing import Iterable, Mapping

import torch
from torch import nn

from ensemble_rl.algorithms.optimization import SKIPPED_STEPS_TAG
from ensemble_rl.envs.base import VecEnv
from ensemble_rl.errors import DivergenceError
from ensemble_rl.rollout.nan_filter import FaultReport
from ensemble_rl.rollout.outlier_limits import MIN_OUTLIER_MAGNITUDE
from ensemble_rl.utils.distributed import all_reduce_sum

# An iteration fails if most of its rows are excluded, or most of its optimizer steps are skipped.
_MAX_FAILED_ITERATIONS = 10
_INVALID_ROWS_TAG = "info/filler_rows"
_OTHER_RANK_CAUSE = "another rank's environments"


class DivergenceMonitor:
    def __init__(self) -> None:
        self._failed_iteration_count = 0
        self._first_failure = ""
        self._has_succeeded = False
        self._warning_keys: set[str] = set()

    @property
    def is_healthy(self) -> bool:
        """Whether the last iteration succeeded, so that its weights may be saved."""
        return not self._failed_iteration_count

    def require_successful_iteration(self) -> None:
        """Raise at the end of a run that was too short to reach the limit on failed iterations."""
        if not (self.is_healthy or self._has_succeeded):
            raise DivergenceError(
                f"Every iteration has failed, beginning with {self._first_failure}."
            )

    def update(
        self, iteration: int, row_count: int, faults: FaultReport, metrics: Mapping[str, float]
    ) -> dict[str, float]:
        """Check one iteration of `row_count` rows over all ranks, and return its fault counts."""
        counts = [faults.episode_count, faults.outlier_episode_count, faults.excluded_row_count]
        total_counts = all_reduce_sum(torch.tensor(counts)).tolist()
        episode_count, outlier_episode_count, excluded_row_count = total_counts
        skipped_fraction = max(
            (value for tag, value in metrics.items() if SKIPPED_STEPS_TAG in tag), default=0
        )
        env_cause = faults.first_cause or _OTHER_RANK_CAUSE
        update_cause = next(
            (tag for tag, value in metrics.items() if not math.isfinite(value)), "the gradient"
        )
        if episode_count > outlier_episode_count:
            self._warn_once(
                "episodes",
                f"NaN, infinity or an out-of-range value in {env_cause} at iteration {iteration}. "
                "Such episodes are excluded from training, and counted in faults/episodes.",
            )
        if outlier_episode_count:
            self._warn_once(
                "outliers",
                f"An outlier of magnitude {MIN_OUTLIER_MAGNITUDE:,.0f} or more in "
                f"{faults.outlier_cause or _OTHER_RANK_CAUSE} at iteration {iteration}. Such "
                "transitions are excluded from training and from the normalizers, and counted in "
                "faults/rows_left_out.",
            )
        if skipped_fraction:
            self._warn_once(
                "steps",
                f"NaN or infinity in {update_cause} at iteration {iteration}. Such optimizer steps "
                f"are skipped, and counted in {SKIPPED_STEPS_TAG}.",
            )
        if excluded_row_count > row_count / 2:
            self._record_failure(f"an invalid value in {env_cause}", iteration)
        elif metrics.get(_INVALID_ROWS_TAG, 0) >= row_count:
            self._record_failure("a rollout whose transitions were all marked invalid", iteration)
        elif skipped_fraction > 0.5:
            self._record_failure(update_cause, iteration)
        else:
            self._failed_iteration_count = 0
            self._has_succeeded = True
        return {"faults/episodes": episode_count, "faults/rows_left_out": excluded_row_count}

    def check_overflows(self, env: VecEnv) -> dict[str, float]:
        """Warn if the simulator dropped contacts, and return the number of such environments."""
        counts = env.pop_overflow_counts()
        if counts is None:
            return {}
        for setting, count in counts.items():
            if count:
                self._warn_once(
                    setting,
                    "The simulator's buffers are full, so it drops contacts and bodies pass "
                    f"through each other. Raise {setting}. faults/overflows counts the affected "
                    "environments.",
                )
        return {"faults/overflows": int(all_reduce_sum(torch.tensor(sum(counts.values()))))}

    def _record_failure(self, cause: str, iteration: int) -> None:
        if self.is_healthy:
            self._first_failure = f"{cause} at iteration {iteration}"
        self._failed_iteration_count += 1
        if self._failed_iteration_count >= _MAX_FAILED_ITERATIONS:
            raise DivergenceError(
                f"Training has diverged for {_MAX_FAILED_ITERATIONS} iterations, beginning with "
                f"{self._first_failure}. The checkpoints are from before that."
            )

    def _warn_once(self, key: str, message: str) -> None:
        if key not in self._warning_keys:
            self._warning_keys.add(key)
            print(f"warning: {message}", file=sys.stderr)


def require_finite_weights(networks: Iterable[nn.Module], iteration: int) -> None:
    """Raise `DivergenceError` if a parameter or a buffer holds NaN or infinity."""
    entries = [entry for network in networks for entry in network.state_dict().items()]
    is_finite = torch.stack([tensor.sum().isfinite() for _, tensor in entries]).tolist()
    if not all(is_finite):
        name, _ = entries[is_finite.index(False)]
        raise DivergenceError(
            f"NaN or infinity in the network's {name} at iteration {iteration}. "
            "The checkpoints are from before that."
        )
