"""Composes the configuration for sim=isaacgym, whose `task` is the original file of isaacgymenvs.

That file stays unresolved, because it refers to top-level keys such as `num_envs`.
"""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from typing import Any, Callable, Container, Iterator, Mapping, Sequence, cast

from hydra import compose
from omegaconf import DictConfig, ListConfig, OmegaConf

from ensemble_rl.config import CONFIG_DIR, list_config_names
from ensemble_rl.config.hydra_context import use_config_directory
from ensemble_rl.config.task_kind import TaskKind, get_task_kind
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.utils import isaac_gym_import

SUBTASK_GROUP = "task/env"
BASE_TASK = "base/Task"
# Joins a task and its subtask into the one name that runs and checkpoints store.
_SUBTASK_SEPARATOR = "+"

# A task without a file in cfg/ takes these keys of `task.published` from its PPO file in
# isaacgymenvs. The paths are under `params`.
_PUBLISHED_PATHS = {
    "mlp_units": "network.mlp.units",
    "lstm_units": "network.rnn.units",
    "reward_scale": "config.reward_shaper.scale_value",
    "horizon_length": "config.horizon_length",
    "mini_epochs": "config.mini_epochs",
    "learning_rate": "config.learning_rate",
    "kl_threshold": "config.kl_threshold",
    "e_clip": "config.e_clip",
    "gamma": "config.gamma",
}


@contextmanager
def use_isaacgymenvs_configs() -> Iterator[None]:
    """Make `hydra.compose` read the cfg/ directory of isaacgymenvs."""
    # Those files are written for Hydra 1.1, so users cannot act on its deprecation warning.
    warnings.filterwarnings("ignore", r'\s*version_base="1.1"')
    with use_config_directory(isaac_gym_import.get_config_directory(), version_base="1.1"):
        yield


def compose_defaults(
    choices: Mapping[str, str],
    compose_groups: Callable[[Mapping[str, str]], DictConfig],
    task_names: Sequence[str],
) -> DictConfig:
    """Combine the configuration from cfg/ with the task's original one from isaacgymenvs.

    Args:
        choices: The selected task, subtask and agent, by group.
        compose_groups: Composes cfg/ for such a selection.
        task_names: The tasks that have a file in cfg/ or in `--config-dir`.
    """
    choices = dict(choices)
    name, _, subtask = choices.get("task", "").partition(_SUBTASK_SEPARATOR)
    subtask = choices.pop(SUBTASK_GROUP, subtask)
    has_task_file = name in ("", BASE_TASK, *task_names)
    if has_task_file and subtask:
        raise UserError(
            f"{SUBTASK_GROUP}={subtask} requires a task name of isaacgymenvs, such as "
            "task=AllegroKukaLSTM. Built-in names include the subtask, as in task=AllegroKukaThrow."
        )
    config = compose_groups(choices if has_task_file else {**choices, "task": BASE_TASK})
    if get_task_kind(config.task) is TaskKind.GYMNASIUM:
        return config
    if not has_task_file:
        config.task.name = name
    if subtask:
        config.task.isaacgym = [f"task={name}", f"{SUBTASK_GROUP}={subtask}"]
        config.task.name = name + _SUBTASK_SEPARATOR + subtask

    original_config = _compose_original(config, has_task_file)
    if not has_task_file:
        _copy_training_settings(original_config, config)
    values = _to_unresolved_dict(config)
    values["task"] = _merge_task_sections(values["task"], original_config)
    extra_keys = _to_unresolved_dict(OmegaConf.load(CONFIG_DIR / "isaacgym.yaml"))
    return OmegaConf.create({**extra_keys, **values})


def select_shared_keys(settings: Mapping[str, Any], known_keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in known_keys}


def _compose_original(config: DictConfig, has_task_file: bool) -> DictConfig:
    selection = list(config.task.isaacgym)
    name = selection[0].partition("=")[2]
    directory = isaac_gym_import.get_config_directory()
    original_names = list_config_names(directory / "task")
    if name not in original_names:
        if not has_task_file:
            valid_names = {*list_config_names(CONFIG_DIR / "task"), *original_names}
            raise build_unknown_value_error("task", name, valid_names)
        raise UserError(
            f"isaacgymenvs has no {name}. Train it on MuJoCo, under Python 3.11 or later:\n"
            f"  python train.py task={name} train={config.train.name} sim=warp"
        )
    # The config.yaml of isaacgymenvs selects train=<task>PPO, which a user's task may lack.
    if f"{name}PPO" not in list_config_names(directory / "train"):
        selection.append("~train")
    with use_isaacgymenvs_configs():
        return compose("config", selection)


def _copy_training_settings(original_config: DictConfig, config: DictConfig) -> None:
    num_envs = original_config.task.env.numEnvs
    config.default_num_envs.cuda = num_envs
    config.default_num_envs.cpu = min(config.default_num_envs.cpu, num_envs)
    values = {
        key: OmegaConf.select(original_config, f"train.params.{path}")
        for key, path in _PUBLISHED_PATHS.items()
    }
    config.task.published = {key: value for key, value in values.items() if value is not None}


def _merge_task_sections(task: Mapping[str, Any], original_config: DictConfig) -> dict[str, Any]:
    original_task = _to_unresolved_dict(original_config.task)
    # cfg/ takes precedence because it has the papers' values, such as Regrasping's episode length.
    env = {
        **original_task["env"],
        **select_shared_keys(task["env"], original_task["env"]),
        "numEnvs": "${num_envs}",
    }
    inputs = OmegaConf.select(original_config, "train.params.network.inputs") or ["obs"]
    original = {
        "name": original_task["name"],
        "subtask": env.get("subtask"),
        "observations": list(inputs),
    }
    return {**original_task, **task, "entry": None, "env": env, "original": original}


def _to_unresolved_dict(config: DictConfig | ListConfig) -> dict[str, Any]:
    return cast("dict[str, Any]", OmegaConf.to_container(config))
