"""Builds the MuJoCo tasks for tests."""

import copy
from functools import lru_cache, reduce

import pytest
import torch

from ensemble_rl.config.compose import compose_config, to_dict
from ensemble_rl.envs.factory import Hardware, create_env_factory

# One pytest-xdist worker runs all Warp tests, so that its kernels are compiled once.
ON_WARP = pytest.mark.xdist_group("warp")
BACKENDS = ["mujoco", pytest.param("warp", marks=ON_WARP)]

# The observation and action sizes of the original tasks.
TASK_SIZES = {
    "A1Parkour": (753, 12),
    "AllegroHand": (88, 16),
    "AllegroKukaRegrasping": (99, 23),
    "AllegroKukaReorientation": (117, 23),
    "AllegroKukaThrow": (99, 23),
    "AllegroKukaTwoArmsObstacle": (196, 46),
    "AllegroKukaTwoArmsRegrasping": (169, 46),
    "AllegroKukaTwoArmsReorientation": (196, 46),
    "Anymal": (48, 12),
    "DMCHumanoidRun": (67, 21),
    "FrankaCubePush": (19, 7),
    "FrankaCubeStack": (19, 7),
    "Humanoid": (108, 21),
    "ShadowHand": (211, 20),
}
EACH_TASK = pytest.mark.parametrize("name", TASK_SIZES)


@lru_cache(maxsize=None)
def _compose_default_config(name):
    """Compose once per task, because Hydra takes several times as long as building the task."""
    return to_dict(compose_config([f"task={name}"]))


def make_config(name, **env_settings):
    """Return the resolved configuration. `env_settings` has dotted keys under `task.env`."""
    config = copy.deepcopy(_compose_default_config(name))
    for path, value in env_settings.items():
        *sections, key = path.split(".")
        reduce(dict.__getitem__, sections, config["task"]["env"])[key] = value
    return config


def make_task(name, num_envs=2, sim="mujoco", seed=0, **env_settings):
    """Validate the settings and build the task on the CPU, as the command line does."""
    build = create_env_factory(make_config(name, **env_settings), Hardware(sim, "cpu", "cpu"))
    return build(num_envs, seed).task


def make_subclass_task(subclass, name, num_envs=2):
    """Build `subclass` with the default settings of the task `name`."""
    task = make_task(name, num_envs)
    return subclass(task.settings, type(task.sim), num_envs, "cpu", 0)


def refresh_sensors(task):
    task.sim.refresh(torch.ones(task.num_envs, dtype=torch.bool))


def step_randomly(task, step_count):
    """Return the transitions of uniformly random actions, which are the same in every call."""
    generator = torch.Generator().manual_seed(0)
    actions = torch.rand(step_count, task.num_envs, task.num_actions, generator=generator)
    return [task.step(step_actions) for step_actions in 2 * actions - 1]
