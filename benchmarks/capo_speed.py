"""Times CAPO and Stable-Baselines3's PPO on one Gymnasium task, with the CAPO paper's settings.

pip install ".[envpool]" stable-baselines3
python -m benchmarks.capo_speed [--task HalfCheetah-v4]
"""

from __future__ import annotations

import argparse
import io
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil
import torch

from benchmarks.isolation import run_in_new_process
from benchmarks.markdown import format_header, format_row
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runner.run_spec import resolve_run_spec

if TYPE_CHECKING:
    import stable_baselines3

_NUM_ENVS = 8
_HORIZON_LENGTH = 512
_FRAMES_PER_ITERATION = _NUM_ENVS * _HORIZON_LENGTH
_WARM_UP_ITERATIONS = 2
_TIMED_ITERATIONS = 10
_CONFIG = "train.params.config."
# Without early stopping and CAPO's PPO warm-up, every iteration runs the full update.
_SHARED_CONFIG = ("target_kl=null", "warm_up_fraction=0", "print_stats=False")

type TrainFunction = Callable[[str], list[float]]
"""Trains on the named task, and returns the Unix time at which each iteration ended."""


class Measurement(NamedTuple):
    frames_per_second: float
    start_up_seconds: float
    """The time from the start of the process to the end of the first iteration."""


def build_stable_baselines_ppo(
    task: str, thread_count: int, **options: Any
) -> stable_baselines3.PPO:
    """Build PPO with the CAPO paper's settings. This also sets torch's global thread count."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    warnings.simplefilter("ignore")
    torch.set_num_threads(thread_count)
    # Its other defaults are the paper's settings: tanh 64-64, ten epochs, no early stopping.
    envs = VecNormalize(make_vec_env(task, _NUM_ENVS))
    return PPO("MlpPolicy", envs, n_steps=_HORIZON_LENGTH, batch_size=128, **options)


def _train_stable_baselines(thread_count: int, task: str) -> list[float]:
    model = build_stable_baselines_ppo(task, thread_count)
    end_times = []
    for _ in range(_WARM_UP_ITERATIONS + _TIMED_ITERATIONS):
        model.learn(_FRAMES_PER_ITERATION, reset_num_timesteps=False)
        end_times.append(time.time())
    return end_times


def _train_ensemble_rl(settings: list[str], task: str) -> list[float]:
    end_times: list[float] = []
    with tempfile.TemporaryDirectory() as train_directory:
        spec = resolve_run_spec(
            [
                f"task={task}",
                "train=CAPO",
                f"max_iterations={_WARM_UP_ITERATIONS + _TIMED_ITERATIONS}",
                f"train_dir={train_directory}",
                *(_CONFIG + setting for setting in _SHARED_CONFIG),
                *settings,
            ]
        )
        env = create_env_factory(to_dict(spec.config), spec.hardware)(spec.num_envs, spec.seed)
        agent = build_agent(spec, env)
        agent.algo_observer.after_print_stats = lambda *_: end_times.append(time.time())
        agent.train()
    return end_times


_BASELINE_CASES: dict[str, TrainFunction] = {
    f"Stable-Baselines3 PPO, {count} {'thread' if count == 1 else 'threads'}": partial(
        _train_stable_baselines, count
    )
    for count in sorted({1, torch.get_num_threads()})
}
_ENSEMBLE_RL_CASES: dict[str, TrainFunction] = {
    "PPO": partial(_train_ensemble_rl, ["train=PPO"]),
    "CAPOAvg, K=4": partial(_train_ensemble_rl, ["train=CAPOAvg"]),
    "CAPO, K=4": partial(_train_ensemble_rl, []),
    "CAPO, K=16": partial(_train_ensemble_rl, [f"{_CONFIG}experts=16"]),
    "CAPO, K=4, sim=envpool": partial(_train_ensemble_rl, ["sim=envpool"]),
    "CAPO, K=4, not compiled": partial(_train_ensemble_rl, [f"{_CONFIG}torch_compile=False"]),
    "TRPO": partial(_train_ensemble_rl, ["train=TRPO"]),
}


def _measure_speed(train: TrainFunction, task: str) -> Measurement:
    with redirect_stdout(io.StringIO()):
        end_times = train(task)
    intervals = pairwise(end_times[_WARM_UP_ITERATIONS - 1 :])
    iteration_seconds = statistics.median(end - start for start, end in intervals)
    return Measurement(
        frames_per_second=_FRAMES_PER_ITERATION / iteration_seconds,
        start_up_seconds=end_times[0] - psutil.Process().create_time(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="HalfCheetah-v4")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest round is reported")
    options = parser.parse_args()

    cases = {**_BASELINE_CASES, **_ENSEMBLE_RL_CASES}
    measurements: dict[str, list[Measurement]] = {label: [] for label in cases}
    for _ in range(options.rounds):
        for label, train in cases.items():
            measurements[label].append(run_in_new_process(_measure_speed, train, options.task))

    speeds = {
        label: max(measurement.frames_per_second for measurement in rounds)
        for label, rounds in measurements.items()
    }
    baseline_speed = max(speeds[label] for label in _BASELINE_CASES)
    print(format_header("Learner", "Frames/s", "x Stable-Baselines3", "Start-up s, by round"))
    for label, speed in speeds.items():
        start_up_times = ", ".join(
            f"{measurement.start_up_seconds:.0f}" for measurement in measurements[label]
        )
        print(format_row(label, f"{speed:,.0f}", f"{speed / baseline_speed:.2f}", start_up_times))


if __name__ == "__main__":
    main()
