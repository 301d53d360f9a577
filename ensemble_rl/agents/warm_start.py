"""Decides whether rl-games' `restore` continues a checkpoint, or starts a new run from it."""

from __future__ import annotations

import sys

from ensemble_rl.models.warm_start import has_same_shapes
from ensemble_rl.utils import distributed
from ensemble_rl.utils.state_dict import StateDict


def can_continue(checkpoint: StateDict, agent_state: StateDict) -> bool:
    """Return whether the checkpoint's optimizers and statistics fit an agent's `state_dict`."""
    population_sizes = {len(state.get("population") or ()) for state in (checkpoint, agent_state)}
    has_same_population = len(population_sizes - {0}) <= 1
    return has_same_population and has_same_shapes(checkpoint["model"], agent_state["model"])


def report_warm_start(path: str) -> None:
    if distributed.is_main_rank():
        print(
            f"{path} has another num_policies, latent_size or network layout. Training starts at "
            "frame 0 from its policy, with new optimizers.",
            file=sys.stderr,
        )
