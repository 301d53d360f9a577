"""The keys of rl-games that are other names for top-level keys."""

from __future__ import annotations

from typing import Sequence

ALIASES = {
    "train.params.seed": "seed",
    "train.params.config.device": "rl_device",
    "train.params.config.train_dir": "train_dir",
    "train.params.config.full_experiment_name": "experiment",
    "train.params.config.precision": "precision",
    "train.params.config.num_actors": "num_envs",
    "train.params.config.num_policies": "num_policies",
    "train.params.config.max_epochs": "max_iterations",
    "train.params.config.max_frames": "max_frames",
}


def replace_aliases(arguments: Sequence[str]) -> list[str]:
    """Rewrite each argument that sets an alias, so that it sets the top-level key.

    As with any repeated key, the last value applies.
    """
    assignments = [argument.lstrip("+").partition("=")[::2] for argument in arguments]
    return [
        f"{ALIASES[key]}={value}" if key in ALIASES else argument
        for argument, (key, value) in zip(arguments, assignments)
    ]
