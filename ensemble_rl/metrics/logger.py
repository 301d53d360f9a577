"""Writes each iteration's scalars to TensorBoard, under the tags of rl-games."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from tensorboardX import SummaryWriter

from ensemble_rl.metrics.episode_statistics import EpisodeStatistics
from ensemble_rl.utils.state_dict import StateDict

REWARD_PER_STEP_TAG = "info/reward_per_step"


@dataclass
class IterationResult:
    iteration: int
    frame: int
    """The frame count since the start of the run."""
    frames_per_iteration: int
    frames_per_step: int
    """The number of environments on all ranks."""
    scalars: dict[str, float]
    simulator_seconds: float
    rollout_seconds: float
    update_seconds: float


class MetricsLogger:
    def __init__(
        self, writer: SummaryWriter, episodes: EpisodeStatistics, num_policies: int
    ) -> None:
        self._writer = writer
        self._episodes = episodes
        self._num_policies = num_policies
        self.elapsed_seconds = 0.0
        """The training time, including that of earlier processes of a resumed run."""
        self._last_logged_second = -1
        self.start_clock()

    def start_clock(self) -> None:
        self._clock_start = time.perf_counter()

    def log_iteration(self, result: IterationResult) -> None:
        self.elapsed_seconds += time.perf_counter() - self._clock_start
        self.start_clock()
        frames = result.frames_per_iteration
        total_seconds = result.rollout_seconds + result.update_seconds
        scalars = {
            **result.scalars,
            "info/epochs": result.iteration,
            "performance/elapsed": self.elapsed_seconds,
            "performance/step_time": result.simulator_seconds,
            "performance/step_inference_time": result.rollout_seconds,
            "performance/rl_update_time": result.update_seconds,
            "performance/step_fps": frames / max(result.simulator_seconds, 1e-9),
            "performance/step_inference_fps": frames / result.rollout_seconds,
            "performance/step_inference_rl_update_fps": frames / total_seconds,
        }
        for policy in range(self._num_policies):
            means = self._episodes.compute_means(policy)
            if means:
                scalars[f"policies/return/{policy}"] = means["return"]

        estimate = self._episodes.estimate_window(self._episodes.logged_policy)
        if estimate:
            lag_steps = self._episodes.estimator.time - max(0, estimate.start_time)
            scalars["info/episode_lag"] = lag_steps * result.frames_per_step
            leader_means = estimate.means
            self._log_on_each_axis(result, leader_means.pop("return"), leader_means.pop("length"))
            scalars.update({f"task/{name}": value for name, value in leader_means.items()})
        for tag, value in scalars.items():
            if math.isfinite(value):
                self._writer.add_scalar(tag, value, result.frame)

    def state_dict(self) -> StateDict:
        return {
            "elapsed_seconds": self.elapsed_seconds,
            "last_logged_second": self._last_logged_second,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.elapsed_seconds = state["elapsed_seconds"]
        self._last_logged_second = state["last_logged_second"]

    def _log_on_each_axis(
        self, result: IterationResult, mean_return: float, mean_length: float
    ) -> None:
        steps_by_axis = {"step": result.frame, "iter": result.iteration}
        second = int(self.elapsed_seconds)
        if second > self._last_logged_second:  # TensorBoard's step is an integer, and is unique.
            self._last_logged_second = second
            steps_by_axis["time"] = second
        for axis, step in steps_by_axis.items():
            self._writer.add_scalar(f"rewards/{axis}", mean_return, step)
            self._writer.add_scalar(f"episode_lengths/{axis}", mean_length, step)
