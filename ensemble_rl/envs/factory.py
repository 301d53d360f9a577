"""Selects the simulator and the devices, and creates environments on them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, Callable, Mapping, NamedTuple

import torch

from ensemble_rl.config.schema import import_entry_class, parse_settings
from ensemble_rl.envs.base import VecEnv
from ensemble_rl.envs.gym.factory import GYMNASIUM_SIMS, create_gymnasium_factory
from ensemble_rl.envs.isaac_gym.factory import create_isaac_gym_factory
from ensemble_rl.envs.mujoco_env import MujocoEnv
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.models.builder import should_compile
from ensemble_rl.utils import distributed, isaac_gym_import
from isaacgymenvs_tasks.sim import load_simulator_class


class _Dependency(NamedTuple):
    module: str
    install_hint: str


_MUJOCO_DEPENDENCIES = {
    "warp": _Dependency(
        "mujoco_warp", 'MuJoCo Warp: run pip install ".[gpu]" in the ensemble-rl directory'
    ),
    "mujoco": _Dependency("mujoco", "MuJoCo, which requires Python 3.11 or later"),
}
_CPU_SIMS = ("mujoco", *GYMNASIUM_SIMS)


class Hardware(NamedTuple):
    """The simulator, its device and the learner's device. None of them is `auto`."""

    sim: str
    sim_device: str
    rl_device: str


def select_hardware(
    sim: str, sim_device: str, rl_device: str, is_gymnasium: bool = False, multi_gpu: bool = False
) -> Hardware:
    """Resolve each `auto` value. An unusable explicit value raises UserError, with no fallback."""
    default_gpu = "cuda:0"
    if multi_gpu:
        # As in IsaacGymEnvs, any GPU that the user names is replaced by the rank's local GPU.
        default_gpu = distributed.get_local_gpu()
        sim_device = default_gpu if "cuda" in sim_device else sim_device
        rl_device = default_gpu if "cuda" in rl_device else rl_device
        if torch.cuda.is_available():
            _validate_device("this rank's device", default_gpu)
    sim_device = _validate_device("sim_device", sim_device)
    rl_device = _validate_device("rl_device", rl_device)

    requested_gpus = [device for device in (sim_device, rl_device) if device.startswith("cuda")]
    if requested_gpus:
        default_device = requested_gpus[0]
    else:
        default_device = default_gpu if torch.cuda.is_available() else "cpu"

    sim = _select_sim(sim, sim_device, default_device, is_gymnasium)
    if sim_device == "auto":
        sim_device = "cpu" if sim in _CPU_SIMS else default_device
    if rl_device == "auto":
        rl_device = default_device
    if sim in _CPU_SIMS and sim_device != "cpu":
        hint = "Use sim=warp on a GPU." if sim == "mujoco" else "Set sim_device=cpu."
        raise UserError(f"sim={sim} runs on the CPU, not on sim_device={sim_device}. {hint}")
    return Hardware(sim, sim_device, rl_device)


def create_env_factory(
    config: Mapping[str, Any], hardware: Hardware
) -> Callable[[int, int], VecEnv]:
    """Validate the task's settings, and return a function of `num_envs` and `seed` that creates
    the environment."""
    if hardware.sim == "isaacgym":
        return create_isaac_gym_factory(config)
    if hardware.sim in GYMNASIUM_SIMS:
        return create_gymnasium_factory(config)
    setting = config["train"]["params"]["config"].get("torch_compile")
    compiles = should_compile(setting, torch.device(hardware.sim_device), on_cpus=False)
    return _create_mujoco_factory(config["task"], hardware, compiles)


def _create_mujoco_factory(
    task_config: Mapping[str, Any], hardware: Hardware, compiles: bool
) -> Callable[[int, int], MujocoEnv]:
    dependency = _MUJOCO_DEPENDENCIES[hardware.sim]
    if find_spec(dependency.module) is None:
        raise UserError(f"sim={hardware.sim} needs {dependency.install_hint}.")
    if task_config["entry"] is None:
        raise UserError(
            f"task.entry is null, so there is no {task_config['name']} on MuJoCo. "
            "docs/tasks.md lists the simulators of each task."
        )
    task_class = import_entry_class(task_config["entry"])
    settings = parse_settings(task_class.Settings, task_config["env"], "task.env.")

    def create_env(num_envs: int, seed: int) -> MujocoEnv:
        simulator_class = load_simulator_class(hardware.sim)
        task = task_class(settings, simulator_class, num_envs, hardware.sim_device, seed)
        return MujocoEnv(task, hardware.rl_device, compiles)

    return create_env


def _select_sim(sim: str, sim_device: str, default_device: str, is_gymnasium: bool) -> str:
    if is_gymnasium:
        if sim not in ("auto", *GYMNASIUM_SIMS):
            raise UserError(f"This task runs on sim=gymnasium or sim=envpool, not on sim={sim}.")
        return "gymnasium" if sim == "auto" else sim
    if isaac_gym_import.is_selected(sim):
        return "isaacgym"
    if sim in _MUJOCO_DEPENDENCIES:
        return sim
    if sim != "auto":
        raise build_unknown_value_error("sim", sim, ["auto", "isaacgym", *_MUJOCO_DEPENDENCIES])
    if sim_device != "auto":
        return "mujoco" if sim_device == "cpu" else "warp"
    if default_device != "cpu" and find_spec(_MUJOCO_DEPENDENCIES["warp"].module) is not None:
        return "warp"
    return "mujoco"


def _validate_device(key: str, device: str) -> str:
    """Return `device`, with `cuda` expanded to `cuda:0`. Raises UserError if it does not exist."""
    device = "cuda:0" if device == "cuda" else device
    valid = ["auto", "cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if device not in valid:
        raise UserError(f"{key}={device} is not on this machine.\nValid: {', '.join(valid)}")
    return device
