"""Compares the returns of bf16 and fp32, by training CPO's LSTM on the recall task.

python -m benchmarks.precision [key=value ...]
"""

from __future__ import annotations

import io
import statistics
import sys
import tempfile
from contextlib import redirect_stdout

from benchmarks.markdown import format_row
from ensemble_rl.runner.builder import build_agent, build_player
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.recall_env import RecallEnv

_SEEDS = (1, 2, 3)
_NUM_ENVS = 384


def _train_and_evaluate(precision: str, seed: int, iterations: int, *settings: str) -> float:
    """Train CPO, and return its leader's mean return over 512 held-out episodes."""
    with tempfile.TemporaryDirectory() as train_directory, redirect_stdout(io.StringIO()):
        spec = resolve_run_spec(
            [
                "train=CPO",
                f"precision={precision}",
                f"seed={seed}",
                f"max_iterations={iterations}",
                f"num_envs={_NUM_ENVS}",
                f"train_dir={train_directory}",
                "rl_device=cpu",
                "train.params.network.rnn.units=64",
                "train.params.network.mlp.units=[64,64]",
                "train.params.config.e_clip=0.2",
                "train.params.config.print_stats=False",
                *settings,
            ]
        )
        build_agent(spec, RecallEnv(_NUM_ENVS, seed)).train()
        player = build_player(spec, RecallEnv(_NUM_ENVS, seed=0))
        player.restore(str(spec.run_directory / "nn" / "last.pth"))
        return player.run().metrics["return"].mean().item()


def main() -> None:
    settings = sys.argv[1:]
    print("| Iterations | fp32 | Mean | bf16 | Mean |\n|--:|---|--:|---|--:|")
    for iterations in (1, 40, 200):
        cells = []
        for precision in ("fp32", "bf16"):
            returns = [
                _train_and_evaluate(precision, seed, iterations, *settings) for seed in _SEEDS
            ]
            cells.append(", ".join(f"{value:.2f}" for value in returns))
            cells.append(f"{statistics.mean(returns):.2f}")
        print(format_row(iterations, *cells), flush=True)


if __name__ == "__main__":
    main()
