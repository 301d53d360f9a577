"""Trains a small CPO ensemble on a CPU to lift the object in Regrasping, and evaluates it.

python -m benchmarks.lifting [--seed N]
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from benchmarks.defaults.studies import SLOW_FINGERS, SOFT_TABLE_CONTACTS
from ensemble_rl.runner.launch import prepare_run
from ensemble_rl.runs.directory import generate_run_name

_SETTINGS = (
    "task=AllegroKukaRegrasping",
    "train=CPO",
    "sim=mujoco",
    "rl_device=cpu",
    "num_envs=1200",
    "train.params.network.rnn.units=0",
    "train.params.network.mlp.units=[512,256,128]",
    "train.params.config.e_clip=0.2",
    "train.params.config.critic_coef=8",
    "train.params.config.kl_from=rollout",
    "train.params.config.normalized_value_limit=null",
    *SLOW_FINGERS,
    *SOFT_TABLE_CONTACTS,
)
# An untrained hand is near the object only during the first second, so the rest of a long episode
# provides little learning signal. Training therefore starts with short episodes.
_SHORT_EPISODES = "task.env.episodeLength=60"
_STANDARD_EPISODES = "task.env.episodeLength=400"
_SHAPE_COUNT = 947


def _train_and_evaluate(train_directory: Path, name: str, seed: int, *settings: str) -> Path:
    """Train one stage, evaluate one standard episode per shape, and return the checkpoint path."""
    start_time = time.perf_counter()
    train = prepare_run(
        [
            *_SETTINGS,
            f"seed={seed}",
            f"train_dir={train_directory}",
            f"experiment={name}",
            *settings,
        ]
    )
    train()
    print(f"\n== {name}: trained for {(time.perf_counter() - start_time) / 60:.1f} minutes")
    checkpoint_path = train_directory / name / "nn" / "last.pth"
    evaluate = prepare_run(
        [
            "test=True",
            f"checkpoint={checkpoint_path}",
            _STANDARD_EPISODES,
            f"train.params.config.player.games_num={_SHAPE_COUNT}",
            f"num_envs={_SHAPE_COUNT}",
            "seed=0",
        ]
    )
    evaluate()
    return checkpoint_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=42)
    seed = parser.parse_args().seed
    directory = Path("runs", generate_run_name(Path("runs"), "lifting"))

    no_learning = "train.params.config.learning_rate=0"
    _train_and_evaluate(directory, "control", seed, _SHORT_EPISODES, "max_frames=1e6", no_learning)
    checkpoint_path = _train_and_evaluate(
        directory, "short", seed, _SHORT_EPISODES, "max_frames=16e6"
    )
    checkpoint = f"checkpoint={checkpoint_path}"
    _train_and_evaluate(
        directory, "standard", seed, _STANDARD_EPISODES, "max_frames=14e6", checkpoint
    )


if __name__ == "__main__":
    main()
