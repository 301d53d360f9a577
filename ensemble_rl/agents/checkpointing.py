"""How an agent saves and restores its progress, and each rank's running episodes."""

from __future__ import annotations

import sys
from typing import Any, Mapping

import torch

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.utils import distributed, seeding
from ensemble_rl.utils.state_dict import EnvStateful, StateDict, Stateful


def load_progress(progress: StateDict | None, components: Mapping[str, Stateful | None]) -> None:
    """Restore each component. None, on either side, stands for one that its run does not have."""
    for key, component in components.items():
        if progress is not None and progress[key] is not None and component is not None:
            component.load_state_dict(progress[key])


def describe_layout(run_config: Mapping[str, Any], num_envs: int, rl_device: str) -> StateDict:
    """Return the settings that must be unchanged for saved episodes to continue."""
    return {
        "world_size": distributed.get_world_size(),
        "num_envs": num_envs,
        "rl_device": torch.device(rl_device).type,
        "sim_device": torch.device(run_config.get("sim_device") or rl_device).type,
        "sim": run_config.get("sim"),
        "seed": run_config.get("seed"),
        "task_env": run_config.get("task", {}).get("env"),
    }


def get_rank_state(
    env: VecEnv, components: Mapping[str, EnvStateful | None], layout: StateDict
) -> StateDict:
    """Return this rank's entry of a checkpoint's `environments`."""
    simulation = env.state_dict()
    learner = None
    if simulation is not None:
        learner = {key: part and part.env_state_dict() for key, part in components.items()}
    return {
        "generators": seeding.get_rng_states(),
        "layout": layout,
        "simulation": simulation,
        "learner": learner,
    }


def load_rank_state(
    checkpoint: StateDict,
    env: VecEnv,
    components: Mapping[str, EnvStateful | None],
    layout: StateDict,
) -> bool:
    """Restore this rank's generators and episodes. Returns whether the episodes continue."""
    rank_states = checkpoint["environments"] or []
    if distributed.get_rank() >= len(rank_states):
        return False
    state = rank_states[distributed.get_rank()]
    stored_layout = {key: state["layout"][key] for key in layout}
    is_restored = (
        state["simulation"] is not None
        and stored_layout == layout
        and env.load_state_dict(state["simulation"])
    )
    for key, component in components.items() if is_restored else ():
        if state["learner"][key] is not None and component is not None:
            component.load_env_state_dict(state["learner"][key])
    seeding.set_rng_states(state["generators"])
    return is_restored


def report_episode_restart() -> None:
    if distributed.is_main_rank():
        print("Episodes restart: the simulator's state could not be restored.", file=sys.stderr)


def adapt_to_other_algorithm(checkpoint: StateDict, initial_state: StateDict) -> StateDict:
    """Complete another algorithm's checkpoint with `initial_state`, and drop its evolution."""
    progress = checkpoint["progress"] and {**checkpoint["progress"], "evolution": None}
    return {**initial_state, "population": None, **checkpoint, "progress": progress}
