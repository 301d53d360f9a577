"""Creates Gymnasium and EnvPool environments from a run's configuration."""

from __future__ import annotations

import warnings
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Callable, Mapping

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from ensemble_rl.envs.gym.env import GymnasiumEnv, NativeVectorEnv, SequentialEnv
from ensemble_rl.envs.gym.spaces import ActionScaler, ObservationFlattener
from ensemble_rl.errors import UserError
from isaacgymenvs_tasks.sim.threads import get_thread_count

GYMNASIUM_SIMS = ("gymnasium", "envpool")
# Each sequential environment is a Python object with its own copy of the model.
_MAX_SEQUENTIAL_ENVS = 4096


def create_gymnasium_factory(config: Mapping[str, Any]) -> Callable[[int, int], GymnasiumEnv]:
    """Validate the task on one environment, and return a function of `num_envs` and `seed` that
    creates the vectorized environment."""
    task_id = config["task"]["id"]
    options = config["task"]["env"]
    device = config["rl_device"]
    if not task_id:
        raise UserError("task=Gymnasium needs an id, as in task.id=Pendulum-v1.")
    if config["sim"] == "envpool":
        return _create_envpool_factory(task_id, options, device)
    try:
        spec = find_env_spec(task_id)
        if "mujoco" in str(spec.entry_point):
            _redirect_mujoco_warnings()
        observation_space, action_space = _read_spaces(spec, options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise _build_creation_error(task_id, error) from None
    if not spec.vector_entry_point and config["num_envs"] > _MAX_SEQUENTIAL_ENVS:
        raise UserError(
            f"num_envs is {config['num_envs']}; the maximum for {task_id} is "
            f"{_MAX_SEQUENTIAL_ENVS}."
        )
    scaler = ActionScaler(action_space, task_id)
    flattener = ObservationFlattener(observation_space, task_id)

    def create_env(num_envs: int, seed: int) -> GymnasiumEnv:
        if spec.vector_entry_point:  # A task's own vectorized implementation is the fastest.
            vector_env = gymnasium.make_vec(spec, num_envs, "vector_entry_point", **options)
            return NativeVectorEnv(vector_env, num_envs, flattener, scaler, seed, device)
        envs = [gymnasium.make(spec, disable_env_checker=True, **options) for _ in range(num_envs)]
        return SequentialEnv(envs, flattener, scaler, seed, device)

    return create_env


def find_env_spec(task_id: str) -> EnvSpec:
    """Return the spec of `[module:][namespace/]Name[-vN]`.

    Unlike `gymnasium.spec`, this imports the module that registers the task, and resolves an id
    without a version to the latest one.
    """
    module, _, env_id = task_id.rpartition(":")
    if module:
        import_module(module)
    namespace, name, version = parse_env_id(env_id)
    if version is None:
        env_id = get_env_id(namespace, name, find_highest_version(namespace, name))
    spec = gymnasium.spec(env_id)
    if version is None and spec.version is not None:
        warnings.warn(f"task.id={task_id} has no version; using {env_id}.", stacklevel=2)
    return spec


def _read_spaces(
    spec: EnvSpec, options: Mapping[str, Any]
) -> tuple[gymnasium.Space, gymnasium.Space]:
    """Create one temporary environment, and return its observation space and action space."""
    if spec.vector_entry_point:
        vector_env = gymnasium.make_vec(spec, 1, "vector_entry_point", **options)
        with closing(vector_env):
            return vector_env.single_observation_space, vector_env.single_action_space
    with closing(gymnasium.make(spec, **options)) as env:
        return env.observation_space, env.action_space


def _create_envpool_factory(
    task_id: str, options: Mapping[str, Any], device: str
) -> Callable[[int, int], GymnasiumEnv]:
    if find_spec("envpool") is None:
        raise UserError(
            'sim=envpool needs EnvPool: run pip install ".[envpool]" in the ensemble-rl directory.'
        )
    envpool = import_module("envpool")
    if task_id not in envpool.list_all_envs():
        raise UserError(f"EnvPool has no {task_id}. Use sim=gymnasium.")
    try:
        spec = envpool.make_spec(task_id, **options)
    except TypeError as error:
        raise _build_creation_error(task_id, error) from None
    scaler = ActionScaler(spec.gymnasium_action_space, task_id)
    flattener = ObservationFlattener(spec.gymnasium_observation_space, task_id)

    def create_env(num_envs: int, seed: int) -> GymnasiumEnv:
        # EnvPool is seeded at construction: environment i gets first_seed + i, as an int32.
        first_seed = int(np.random.SeedSequence(seed).generate_state(1)[0]) // 4
        pool_options = {"num_threads": min(get_thread_count(), num_envs), **options}
        pool = envpool.make_gymnasium(task_id, num_envs=num_envs, seed=first_seed, **pool_options)
        return NativeVectorEnv(pool, num_envs, flattener, scaler, seed=None, device=device)

    return create_env


def _build_creation_error(task_id: str, cause: Exception) -> UserError:
    return UserError(f"Cannot create task.id={task_id}: {str(cause).splitlines()[0]}")


def _redirect_mujoco_warnings() -> None:
    """Send MuJoCo's warnings to Python's `warnings`.

    By default, MuJoCo repeats each for every environment and logs it to the working directory.
    """
    warnings.filterwarnings("ignore", "compiler attribute 'settotalmass'")  # HalfCheetah uses it.
    import_module("mujoco").set_mju_user_warning(warnings.warn)
