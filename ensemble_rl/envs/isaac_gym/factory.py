"""Creates a task of isaacgymenvs from a run's configuration."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable, Mapping

from omegaconf import OmegaConf

from ensemble_rl.config.isaac_gym import use_isaacgymenvs_configs
from ensemble_rl.config.schema import import_entry_class
from ensemble_rl.envs.isaac_gym.env import IsaacGymEnv
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.utils import isaac_gym_import
from ensemble_rl.utils.seeding import seed_generators

if TYPE_CHECKING:
    from isaacgymenvs.tasks.base.vec_task import VecTask

# Keys under `task` that ensemble-rl adds, and that isaacgymenvs does not receive.
_ENSEMBLE_RL_KEYS = (
    "entry",
    "metric",
    "minimize_metric",
    "isaacgym",
    "original",
    "curriculum_keys",
    "published",
)


def create_isaac_gym_factory(config: Mapping[str, Any]) -> Callable[[int, int], IsaacGymEnv]:
    """Validate the settings, and return a function of `num_envs` and `seed` that creates the
    environment. Isaac Gym allows one call of that function per process."""
    task_config = config["task"]
    original = task_config["original"]
    subtask = task_config["env"].get("subtask")
    if subtask != original["subtask"]:
        raise UserError(
            f"task.env.subtask={subtask} would keep the settings of subtask {original['subtask']}. "
            "Select the subtask with task=, as in task=AllegroKukaThrow."
        )
    task_num_envs = task_config["env"].get("numEnvs")
    if task_num_envs != config["num_envs"]:
        raise UserError(
            f"task.env.numEnvs={task_num_envs} differs from num_envs={config['num_envs']}. "
            "It is set through num_envs."
        )
    task_classes = isaac_gym_import.get_task_classes()
    name = original["name"]
    entry = task_config["entry"]
    task_class = import_entry_class(entry) if entry else task_classes.get(name)
    if task_class is None:
        raise build_unknown_value_error("key of isaacgym_task_map", name, task_classes)

    def create_env(num_envs: int, seed: int) -> IsaacGymEnv:
        task_classes[name] = task_class
        settings = {key: task_config[key] for key in task_config if key not in _ENSEMBLE_RL_KEYS}
        settings.update(name=name, env={**task_config["env"], "numEnvs": num_envs})
        seed_generators(seed)  # `isaacgymenvs.make` ignores its `seed` argument.
        task = _create_task(config, settings, seed)
        return IsaacGymEnv(task, original["observations"], config["rl_device"])

    return create_env


def _create_task(config: Mapping[str, Any], settings: dict[str, Any], seed: int) -> VecTask:
    sim_device = config["sim_device"]
    try:
        # The Factory tasks compose more Hydra files in their constructors.
        with use_isaacgymenvs_configs(), isaac_gym_import.translate_errors("build the task"):
            return import_module("isaacgymenvs").make(
                seed=seed,
                task=settings["name"],
                num_envs=settings["env"]["numEnvs"],
                # The Kuka tasks parse a device index from this string.
                sim_device="cpu:0" if sim_device == "cpu" else sim_device,
                rl_device=config["rl_device"],
                graphics_device_id=config["graphics_device_id"],
                headless=config["headless"],
                force_render=config["force_render"],
                cfg=OmegaConf.create({"task": settings}),
            )
    except SystemExit:  # isaacgymenvs exits with status 0, which a scheduler treats as success.
        raise UserError(
            f"Isaac Gym could not create its simulator on sim_device={sim_device}; see its message "
            "above.\nCheck that nvidia-smi shows that GPU with free memory, or lower num_envs."
        ) from None
