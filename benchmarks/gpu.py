"""Checks GPU results against the CPU's, and measures GPU speed. Exits with 1 if a check fails.

python -m benchmarks.gpu [--device cuda:0] [--parts checks speed learner] [--lifting-frames 3e9]

With --device cpu, every part runs at reduced sizes on Warp's CPU device.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle
from typing import Any, NamedTuple

import torch

import ensemble_rl
from benchmarks import gpu_checks
from benchmarks.command_timing import TrainingTiming, time_training
from benchmarks.markdown import format_header, format_row
from benchmarks.task_list import list_mujoco_tasks


class SpeedJob(NamedTuple):
    task_name: str
    agent_name: str
    num_envs: int
    num_policies: int


_SPEED_JOBS = (
    SpeedJob("AllegroKukaReorientation", "CPO", num_envs=24576, num_policies=6),
    SpeedJob("ShadowHand", "CPO", num_envs=24576, num_policies=6),
    SpeedJob("AllegroKukaReorientation", "EPO", num_envs=49152, num_policies=128),
)
_MAIN_TASKS = ["AllegroKukaReorientation", "ShadowHand"]
# Each checked task is trained with the next agent of this cycle.
_AGENT_NAMES = ("CPO", "SAPG", "EPO", "PBT", "CAPO", "PPO", "TRPO")
_NUM_LEARNER_ENVS = 24576
_CPU_ENV_DIVISOR = 384
_MEMORY_POLL_SECONDS = 0.2
# The task code is compiled after 64 steps, which is 8 iterations at the shortest horizon.
_WARM_UP_ITERATIONS = 10

type Check = tuple[Callable[..., Iterable[gpu_checks.CheckResult] | None], *tuple[Any, ...]]
"""A function and its arguments. A measurement prints its own output and returns None."""


def run_checks(checks: Iterable[Check]) -> int:
    """Print every result, and return the failure count. A check that raises is one failure."""
    failure_count = 0
    for function, *arguments in checks:
        try:
            for description, passed in function(*arguments) or ():
                print(f"{'ok  ' if passed else 'FAIL'}  {description}", flush=True)
                failure_count += not passed
        except Exception as error:
            traceback.print_exc()
            call = f"{function.__name__}({', '.join(map(str, arguments))})"
            print(f"FAIL  {call} raised {error!r:.200}", flush=True)
            failure_count += 1
    return failure_count


def _list_checks(device: str, task_names: list[str]) -> Iterator[Check]:
    yield gpu_checks.check_contacts, device
    for task_name in _MAIN_TASKS:
        yield gpu_checks.check_learner, task_name, device
        if device != "cpu":
            yield gpu_checks.check_compiled_task, task_name, device
    for task_name, agent_name in zip(task_names, cycle(_AGENT_NAMES)):
        yield gpu_checks.check_task, task_name, device
        yield gpu_checks.check_run, task_name, agent_name, device
    yield gpu_checks.check_capture_fallback, device


def _time_training_on_gpu(settings: list[str], device: str) -> tuple[TrainingTiming, int]:
    """Return a run's timing, and its peak GPU memory in bytes.

    This polls the device's free memory, because torch's statistics omit Warp's allocations.
    """
    initial_free_bytes = torch.cuda.mem_get_info(device)[0]
    min_free_bytes = initial_free_bytes
    finished = threading.Event()

    def poll_free_memory() -> None:
        nonlocal min_free_bytes
        while not finished.wait(_MEMORY_POLL_SECONDS):
            min_free_bytes = min(min_free_bytes, torch.cuda.mem_get_info(device)[0])

    threading.Thread(target=poll_free_memory, daemon=True).start()
    try:
        timing = time_training(
            settings, timed_iterations=10, warm_up_iterations=_WARM_UP_ITERATIONS
        )
    finally:
        finished.set()
    return timing, initial_free_bytes - min_free_bytes


def _print_speed_header() -> None:
    labels = ("Environments", "Frames/s (% in simulation/inference/update)", "GB", "Overflows")
    print(format_header("Task", "Agent", *labels, text_columns=2))


def _time_job(job: SpeedJob, device: str) -> None:
    num_envs = _scale_num_envs(job.num_envs, device)
    settings = [
        f"task={job.task_name}",
        f"train={job.agent_name}",
        "sim=warp",
        f"sim_device={device}",
        f"num_envs={num_envs}",
        f"num_policies={job.num_policies}",
    ]
    if device == "cpu":
        timing = time_training(settings, timed_iterations=1)
        memory = "not measured"
    else:
        timing, peak_bytes = _time_training_on_gpu(settings, device)
        memory = f"{peak_bytes / 1e9:.1f}"
    row = format_row(
        job.task_name, job.agent_name, f"{num_envs:,}", timing, memory, timing.overflow_count
    )
    print(row, flush=True)


def _time_learner(device: str) -> None:
    num_envs = _scale_num_envs(_NUM_LEARNER_ENVS, device)
    options = ["--networks=lstm", "--precisions=auto", "--rounds=1", "--no-variants"]
    options += [f"--device={device}", f"--num-envs={num_envs}"]
    subprocess.run([sys.executable, "-m", "benchmarks.learner", *options], check=True)


def _train_and_evaluate_regrasping(max_frames: str, device: str) -> None:
    settings = ("sim=warp", f"sim_device={device}")
    run_directory = ensemble_rl.train(
        "task=AllegroKukaRegrasping", *settings, max_frames=max_frames
    )
    ensemble_rl.evaluate(run_directory, *settings)


def _scale_num_envs(num_gpu_envs: int, device: str) -> int:
    return num_gpu_envs // _CPU_ENV_DIVISOR if device == "cpu" else num_gpu_envs


def main() -> int:
    parts = ["checks", "speed", "learner"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--tasks", nargs="+", default=_MAIN_TASKS, help="tasks to check, or 'all'")
    parser.add_argument(
        "--lifting-frames", help="also train Regrasping for this many frames, and evaluate it"
    )
    options = parser.parse_args()
    device = options.device
    start_time = time.perf_counter()
    checks: list[Check] = []
    if "checks" in options.parts:
        names = list_mujoco_tasks() if options.tasks == ["all"] else options.tasks
        checks += _list_checks(device, names)
    if "speed" in options.parts:
        checks.append((_print_speed_header,))
        checks += [(_time_job, job, device) for job in _SPEED_JOBS]
    if "learner" in options.parts:
        checks.append((_time_learner, device))
    if options.lifting_frames:
        checks.append((_train_and_evaluate_regrasping, options.lifting_frames, device))
    failure_count = run_checks(checks)
    print(f"{failure_count} checks failed, in {time.perf_counter() - start_time:.0f} s.")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
