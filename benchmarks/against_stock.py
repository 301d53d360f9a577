"""Compares ensemble-rl's PPO with stock rl-games PPO, end to end with a task's published settings.

python -m benchmarks.against_stock [--task Humanoid] [--seeds 1 2] [--frames 2e6]
"""

from __future__ import annotations

import argparse
import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.torch_runner import Runner

import ensemble_rl
from benchmarks.isolation import run_in_new_process
from benchmarks.jobs import load_events
from benchmarks.learner_cases import convert_to_stock_params
from benchmarks.markdown import format_header, format_row
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.run_spec import resolve_run_spec

_CONFIG = "train.params.config."
# ensemble-rl's frame limit relative to that of rl-games. It exceeds the speed ratio, so that
# ensemble-rl has at least as much time to reach the target return.
_FRAME_LIMIT_FACTOR = 3


class LearningCurve(NamedTuple):
    """A run's speed, and its logged returns with the frame count and elapsed time of each."""

    frames_per_second: float
    returns: np.ndarray
    frames: np.ndarray
    seconds: np.ndarray

    def format_cost_to_reach(self, target_return: float) -> str:
        """Return the time and the frame count at which the run first reached `target_return`."""
        index = np.argmax(self.returns >= target_return)
        if self.returns[index] >= target_return:
            return f"{self.seconds[index]:.0f} s, {self.frames[index] / 1e6:.1f}M"
        return "never"


def _train_stock_ppo(*settings: str) -> None:
    spec = resolve_run_spec([*settings, "precision=fp32"])
    params = convert_to_stock_params(
        to_dict(spec.config)["train"]["params"], spec.agent_settings.effective_minibatch_size
    )
    # Compilation does not speed up stock PPO on a CPU.
    params["config"].update(torch_compile=False, max_frames=spec.agent_settings.max_frames)
    runner = Runner()
    env = create_env_factory(to_dict(spec.config), spec.hardware)(spec.num_envs, spec.seed)
    runner.load({"params": params})
    runner.params["config"].update(vec_env=env, env_info=env.get_env_info())
    agent: A2CAgent = runner.algo_factory.create(
        runner.algo_name, base_name="run", params=runner.params
    )
    agent.train()
    agent.writer.close()


def _measure_learning_curve(train: Callable[..., object], settings: list[str]) -> LearningCurve:
    """Call `train(*settings)` with a temporary run directory, and read the run's event file."""
    with tempfile.TemporaryDirectory() as train_directory, redirect_stdout(io.StringIO()):
        train(*settings, f"train_dir={train_directory}", "experiment=run")
        events = load_events(Path(train_directory, "run"))
    first, *_, last = events.Scalars("info/epochs")
    return_events = events.Scalars("rewards/step")
    return LearningCurve(
        frames_per_second=(last.step - first.step) / (last.wall_time - first.wall_time),
        returns=np.array([event.value for event in return_events]),
        frames=np.array([event.step for event in return_events]),
        seconds=np.array([event.wall_time - first.wall_time for event in return_events]),
    )


def _compare_on_seed(task: str, seed: int, stock_frames: float) -> str:
    """Train stock PPO, then ensemble-rl's up to the same return, and return the table row."""
    settings = [f"task={task}", "train=PPO", f"seed={seed}", f"{_CONFIG}print_stats=False"]
    stock_curve = run_in_new_process(
        _measure_learning_curve, _train_stock_ppo, [*settings, f"max_frames={stock_frames}"]
    )
    target_return = stock_curve.returns.max()
    limits = [
        f"max_frames={_FRAME_LIMIT_FACTOR * stock_frames}",
        f"{_CONFIG}score_to_win={target_return}",
    ]
    curve = run_in_new_process(_measure_learning_curve, ensemble_rl.train, [*settings, *limits])
    return format_row(
        seed,
        f"{stock_curve.frames_per_second:,.0f}",
        f"{curve.frames_per_second:,.0f}",
        f"{curve.frames_per_second / stock_curve.frames_per_second:.2f}",
        f"{target_return:,.0f}",
        stock_curve.format_cost_to_reach(target_return),
        curve.format_cost_to_reach(target_return),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Anymal is unsuitable: its episodes last as long as the run, so it logs few returns.
    parser.add_argument("--task", default="Humanoid")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--frames", type=float, default=2e6, help="frame limit of stock rl-games")
    options = parser.parse_args()
    speed_labels = ("rl-games frames/s", "ensemble-rl frames/s", "Ratio")
    return_labels = ("rl-games' best return", "rl-games", "ensemble-rl")
    print(format_header("Seed", *speed_labels, *return_labels, text_columns=0))
    for seed in options.seeds:
        print(_compare_on_seed(options.task, seed, options.frames), flush=True)


if __name__ == "__main__":
    main()
