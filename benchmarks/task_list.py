"""Lists and builds the built-in MuJoCo tasks."""

from __future__ import annotations

from typing import Any

from ensemble_rl.config.compose import compose_config, to_dict
from ensemble_rl.config.files import list_choices
from ensemble_rl.envs.factory import Hardware, create_env_factory


def list_mujoco_tasks() -> list[str]:
    return [
        name
        for name in list_choices("task")
        if compose_config([f"task={name}", "sim=mujoco"]).task.entry
    ]


def build_task(name: str, sim: str, device: str, num_envs: int, *settings: str) -> Any:
    """Return the task as the command builds it, with seed 0, after its first reset."""
    config = to_dict(compose_config([f"task={name}", f"sim={sim}", *settings]))
    env: Any = create_env_factory(config, Hardware(sim, device, device))(num_envs, 0)
    env.reset()
    return env.task
