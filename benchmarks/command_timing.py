"""Times the `ensemble-rl` command, and breaks a run's time down by its logged scalars."""

from __future__ import annotations

import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.jobs import COMMAND, load_events


class TrainingTiming(NamedTuple):
    frames_per_second: float
    time_fractions: tuple[float, float, float]
    """The fractions of simulation, inference and the update. The rest is logging and saving."""
    overhead_seconds: float
    """The time for start-up, compilation and exit: the total minus steady-state iterations."""
    overflow_count: int

    def __str__(self) -> str:
        percentages = "/".join(f"{100 * fraction:.0f}" for fraction in self.time_fractions)
        return f"{self.frames_per_second:,.0f} ({percentages})"


def time_command(*arguments: str | Path) -> float:
    """Run `ensemble-rl` with `arguments`, and return its wall-clock time in seconds."""
    start_time = time.perf_counter()
    process = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed:\n{process.stderr[-2000:]}")
    return time.perf_counter() - start_time


def time_training(
    settings: Sequence[str], timed_iterations: int, warm_up_iterations: int = 1
) -> TrainingTiming:
    """Run `ensemble-rl train`, and average over the iterations that follow the warm-up."""
    iteration_count = warm_up_iterations + timed_iterations
    with tempfile.TemporaryDirectory() as train_directory:
        total_seconds = time_command(
            "train",
            *settings,
            f"train_dir={train_directory}",
            "experiment=run",
            f"max_iterations={iteration_count}",
            "max_frames=-1",
        )
        events = load_events(Path(train_directory, "run"))

    def get_values(tag: str) -> np.ndarray:
        return np.array([event.value for event in events.Scalars(tag)])

    iteration_seconds = np.diff(get_values("performance/elapsed"))[warm_up_iterations - 1 :].mean()
    simulation_seconds = get_values("performance/step_time")[warm_up_iterations:].mean()
    rollout_seconds = get_values("performance/step_inference_time")[warm_up_iterations:].mean()
    update_seconds = get_values("performance/rl_update_time")[warm_up_iterations:].mean()
    frames_per_iteration = events.Scalars("info/epochs")[0].step
    reports_overflows = "faults/overflows" in events.Tags()["scalars"]
    return TrainingTiming(
        frames_per_second=frames_per_iteration / iteration_seconds,
        time_fractions=(
            simulation_seconds / iteration_seconds,
            (rollout_seconds - simulation_seconds) / iteration_seconds,
            update_seconds / iteration_seconds,
        ),
        overhead_seconds=total_seconds - iteration_seconds * iteration_count,
        overflow_count=int(get_values("faults/overflows").sum()) if reports_overflows else 0,
    )
