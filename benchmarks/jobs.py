"""Runs training jobs in parallel, one per core, and reads their results."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import Any, NamedTuple

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

COMMAND = [sys.executable, "-m", "ensemble_rl"]
# It is written after a run succeeds, so it also marks the run as finished.
_CPU_SECONDS_FILE = "cpu_seconds.txt"


def train_runs(
    train_directory: Path,
    settings_by_name: Mapping[str, Sequence[str]],
    on_finished: Callable[[str], None] | None = None,
) -> None:
    """Train each run in `train_directory / name`, and then call `on_finished(name)`.

    A finished run is not trained again. An interrupted run restarts from the beginning.
    """
    free_cores: Queue[int] = Queue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def train_on_free_core(name: str) -> None:
        core = free_cores.get()
        try:
            if not (train_directory / name / _CPU_SECONDS_FILE).exists():
                _train_on_core(core, train_directory, name, settings_by_name[name])
            if on_finished:
                on_finished(name)
        finally:
            free_cores.put(core)

    train_directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        list(pool.map(train_on_free_core, settings_by_name))


def _train_on_core(core: int, train_directory: Path, name: str, settings: Sequence[str]) -> None:
    run_directory = train_directory / name
    shutil.rmtree(run_directory, ignore_errors=True)
    command = ["taskset", "-c", str(core), *COMMAND, "train", *settings]
    with (train_directory / f"{name}.log").open("w") as log_file:
        process = subprocess.Popen(
            [*command, f"train_dir={train_directory}", f"experiment={name}"],
            stdout=log_file,
            stderr=log_file,
            env=_get_single_thread_environ(),
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"The run {name} failed. See {log_file.name}.")
    (run_directory / _CPU_SECONDS_FILE).write_text(str(usage.ru_utime + usage.ru_stime))
    print(f"Finished {name}", file=sys.stderr, flush=True)


def _get_single_thread_environ() -> dict[str, str]:
    return {**os.environ, "OMP_NUM_THREADS": "1"}


def evaluate_last_checkpoint(run_directory: Path) -> dict[str, Any]:
    """Return the output of `ensemble-rl eval --json`, which runs the leader's mean actions."""
    command = [*COMMAND, "eval", str(run_directory / "nn" / "last.pth"), "--json"]
    environ = _get_single_thread_environ()
    return json.loads(subprocess.run(command, capture_output=True, check=True, env=environ).stdout)


def load_events(run_directory: Path) -> EventAccumulator:
    """Read a run's TensorBoard scalars, without downsampling."""
    return EventAccumulator(str(run_directory / "summaries"), {"scalars": 0}).Reload()


class Series(NamedTuple):
    frames: np.ndarray
    values: np.ndarray


class RunLog:
    """The logged scalars and the CPU time of a run that `train_runs` has finished."""

    def __init__(self, run_directory: Path) -> None:
        self._events = load_events(run_directory)
        self.cpu_seconds = float((run_directory / _CPU_SECONDS_FILE).read_text())
        self.frame_count: float = self.get_series("info/epochs").frames[-1]

    def has_tag(self, tag: str) -> bool:
        return tag in self._events.Tags()["scalars"]

    def get_series(self, tag: str) -> Series:
        points = [(event.step, event.value) for event in self._events.Scalars(tag)]
        return Series(*np.array(points).T)

    def get_values_between(self, tag: str, start_frame: float, end_frame: float) -> np.ndarray:
        """Return the values of `tag` that were logged in (`start_frame`, `end_frame`]."""
        frames, values = self.get_series(tag)
        return values[(start_frame < frames) & (frames <= end_frame)]

    def get_final_values(self, tag: str, fraction: float) -> np.ndarray:
        """Return the values of `tag` that were logged in the last `fraction` of the frames."""
        return self.get_values_between(tag, (1 - fraction) * self.frame_count, self.frame_count)
