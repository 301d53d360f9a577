"""Selects the settings that a run takes from its checkpoint instead of the files."""

from __future__ import annotations

from typing import Any, Mapping

from omegaconf import MISSING, open_dict

from ensemble_rl.config import isaac_gym, published
from ensemble_rl.config.aliases import ALIASES
from ensemble_rl.config.dotted_keys import flatten_keys, remove_keys
from ensemble_rl.config.file_records import RECORDS_KEY, find_edited_keys
from ensemble_rl.config.files import GROUPS, TOP_LEVEL, ComposedFiles
from ensemble_rl.config.task_kind import TaskKind, get_task_kind
from ensemble_rl.config.warm_start import select_network_settings

# A resumed run restores every other top-level key.
LAUNCH_KEYS = (
    # The run's location.
    "train_dir",
    "experiment",
    "resume",
    # The hardware.
    "sim_device",
    "rl_device",
    "multi_gpu",
    "headless",
    "graphics_device_id",
    "pipeline",
)
_UNRESTORED_KEYS = {*LAUNCH_KEYS, "config_dir"}


def inherit_settings(
    files: ComposedFiles,
    saved_config: Mapping[str, Any],
    assignments: Mapping[str, Any],
    is_resumed: bool,
    is_evaluation: bool,
) -> tuple[dict[str, Any], set[str]]:
    """Merge the applicable settings of `saved_config` into `files.config`, except edited keys.

    `assignments` are the arguments by dotted key. Returns the values that the run would have
    without edits and arguments, by dotted key, and the edited keys that no argument overrides.
    """
    inherited, continued_groups = _select_settings(
        files, saved_config, assignments, is_resumed, is_evaluation
    )
    saved_values = flatten_keys(inherited)
    saved_records = saved_config.get(RECORDS_KEY, {})
    edited_keys = {
        key
        for group in saved_records.keys() & files.records.keys() & set(continued_groups)
        for key in find_edited_keys(saved_records[group], files.records[group], saved_values)
        if key not in _UNRESTORED_KEYS and key not in assignments
    }
    previous_values = {**remove_keys(files.values, edited_keys), **saved_values}

    file_keys = set(edited_keys)
    # The checkpoint may have a literal value where the files read a changed published key.
    for key in (*edited_keys, *assignments):
        value = assignments.get(key, files.values.get(key, MISSING))
        if value != previous_values.get(key, MISSING):
            file_keys.update(published.find_readers(key, files.values))
    # Merging is slow, so it omits equal values.
    file_keys.update(
        key for key, value in saved_values.items() if files.values.get(key, MISSING) == value
    )
    with open_dict(files.config):
        files.config.merge_with(remove_keys(inherited, file_keys))
    return previous_values, edited_keys


def _select_settings(
    files: ComposedFiles,
    saved_config: Mapping[str, Any],
    assignments: Mapping[str, Any],
    is_resumed: bool,
    is_evaluation: bool,
) -> tuple[dict[str, Any], list[str]]:
    """Return the part of `saved_config` that applies, and the groups that it has completely."""
    config = files.config
    values = {**files.values, **assignments}
    saved_task = saved_config["task"]
    saved_train = saved_config["train"]
    inherited: dict[str, Any] = {}
    continued_groups = [TOP_LEVEL] if is_resumed else []
    if "task" not in files.selected_groups or saved_task["name"] == values["task.name"]:
        kinds = {get_task_kind(saved_task), get_task_kind(config.task)}
        if TaskKind.ISAAC_GYM in kinds and len(kinds) > 1:
            # A task's Isaac Gym and MuJoCo versions share only some keys of `env`.
            shared_settings = isaac_gym.select_shared_keys(saved_task["env"], config.task.env)
            inherited["task"] = {"env": shared_settings}
            continued_groups = []
        else:
            inherited["task"] = saved_task
            continued_groups.append("task")

    is_same_agent = not files.selected_groups or (
        saved_train["name"] == values["train.name"]
        and saved_train["params"]["algo"]["name"] == values["train.params.algo.name"]
    )
    if is_same_agent:
        inherited["train"] = saved_train
        continued_groups.append("train")
    else:
        inherited["train"] = select_network_settings(saved_train, config.train)
    # Another agent trains an ensemble of its own size. Evaluation uses the stored size.
    if config.train.default_num_policies > 1 and (is_same_agent or is_evaluation):
        inherited["num_policies"] = saved_config["num_policies"]

    if is_resumed:
        restored_keys = (saved_config.keys() & config.keys()) - {*GROUPS, *_UNRESTORED_KEYS}
        inherited.update({key: saved_config[key] for key in restored_keys})
    else:  # Through these, the top-level settings of the checkpoint's run would apply.
        inherited = remove_keys(inherited, ALIASES)
    return inherited, continued_groups
