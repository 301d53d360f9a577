"""Measures how often CAPO and Stable-Baselines3's PPO learn to run upright on HalfCheetah.

Most policies flip over early and never recover, so each run stops after 20% of its frames.

pip install stable-baselines3
python -m benchmarks.papers.cheetah [--only CAPO] [--seeds 20] [key=value ...]
"""

from __future__ import annotations

import argparse
import io
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial

import gymnasium
import mujoco
import numpy as np

import ensemble_rl
from benchmarks.capo_speed import build_stable_baselines_ppo
from benchmarks.markdown import format_row

_TASK_ID = "MonitoredCheetah-v0"
_FRAME_LIMIT = 200_000
_MEASURED_FRAMES = 16_000  # The last two episodes of each environment.
_PITCH_INDEX = 1


class _FrameLimitReached(Exception):
    """Stops training early. A lower frame budget would change the learning rate schedule."""


def _train_capo(settings: Sequence[str], seed: int) -> None:
    task_settings = ("task=Gymnasium", f"task.id={_TASK_ID}")
    with tempfile.TemporaryDirectory() as train_directory:
        ensemble_rl.train(
            *task_settings, "train=CAPO", *settings, seed=seed, train_dir=train_directory
        )


def _train_stable_baselines(seed: int) -> None:
    model = build_stable_baselines_ppo(
        _TASK_ID,
        thread_count=1,
        seed=seed,
        learning_rate=lambda remaining_fraction: 3e-4 * remaining_fraction,
    )
    model.learn(1_000_000)


def _measure_upright_fraction(train: Callable[[int], None], seed: int) -> float:
    """Train up to `_FRAME_LIMIT`, and return the upright fraction of the last frames."""
    pitches: list[float] = []

    def record_pitch(observation: np.ndarray) -> np.ndarray:
        pitches.append(observation[_PITCH_INDEX])
        if len(pitches) == _FRAME_LIMIT:
            raise _FrameLimitReached
        return observation

    def create_env(**options: object) -> gymnasium.Env:
        env = gymnasium.make("HalfCheetah-v4")
        return gymnasium.wrappers.TransformObservation(env, record_pitch, None)

    gymnasium.register(_TASK_ID, create_env)
    with (
        suppress(_FrameLimitReached),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        train(seed)
    return float(np.mean(np.cos(pitches[-_MEASURED_FRAMES:]) > 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value", help="settings for CAPO")
    parser.add_argument(
        "--only", default="", help="run only learners whose name contains this text"
    )
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    mujoco.set_mju_user_warning(warnings.warn)
    learners: dict[str, Callable[[int], None]] = {
        "CAPO": partial(_train_capo, options.settings),
        "Stable-Baselines3 PPO": _train_stable_baselines,
    }
    labels = ("Seeds upright for most steps", "Fraction of steps upright, by seed")
    print(format_row(f"After {_FRAME_LIMIT:,} frames", *labels))
    print("|---|--:|---|")
    for name, train in learners.items():
        if options.only not in name:
            continue
        fractions = [_measure_upright_fraction(train, seed) for seed in range(1, options.seeds + 1)]
        upright_count = sum(fraction > 0.5 for fraction in fractions)
        by_seed = " ".join(f"{fraction:.2f}" for fraction in fractions)
        print(format_row(name, f"{upright_count} of {len(fractions)}", by_seed), flush=True)


if __name__ == "__main__":
    main()
