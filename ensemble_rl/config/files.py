"""Composes the YAML files of cfg/ and of `--config-dir`, for a selected task and agent."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Iterable, Mapping, cast

from hydra import compose
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf, open_dict

from ensemble_rl.config import CONFIG_DIR, isaac_gym, list_config_names, published
from ensemble_rl.config.dotted_keys import flatten_keys
from ensemble_rl.config.file_records import RECORDS_KEY, FileRecord, create_record
from ensemble_rl.config.hydra_context import translate_config_errors, use_config_directory
from ensemble_rl.config.task_kind import TaskKind, get_task_kind
from ensemble_rl.errors import UserError, build_unknown_value_error

GROUPS = ("task", "train")
TOP_LEVEL = "top_level"
"""The name of the record of all keys outside `GROUPS`."""


@dataclass
class ComposedFiles:
    config: DictConfig
    values: dict[str, Any]
    """The leaves of `config` by dotted key, with unresolved interpolations."""
    selected_groups: set[str]
    """The groups that the arguments select. The others come from the checkpoint or config.yaml."""
    records: dict[str, FileRecord]
    """The records of the top level, and of each group that was read from its own file."""
    user_directory: Path | None
    replaced_families: set[str]
    """The values of `train=` that the task replaces with another family's file."""

    def require_known_published_keys(self, assigned_keys: Iterable[str]) -> None:
        """Raise if the task's file or an argument sets a published key that no agent reads."""
        file_keys = self.records["task"]["values"] if "task" in self.records else {}
        paths = self.user_directory.glob("t*/**/*.yaml") if self.user_directory else ()
        sources = [path.read_text(encoding="utf-8", errors="replace") for path in paths]
        published.require_known_keys(
            [*file_keys, *assigned_keys],
            CONFIG_DIR,
            "\n".join(sources),
            self.replaced_families,
            lambda family: _compose_builtin_files({"task": isaac_gym.BASE_TASK, "train": family}),
        )


def compose_files(
    selection: Mapping[str, str],
    config_dir: str | None,
    saved_config: Mapping[str, Any],
    uses_isaac_gym: bool,
    is_evaluation: bool,
) -> ComposedFiles:
    """Compose the files that `selection` names by group, and the checkpoint's for other groups.

    Training looks for the user's files where the checkpoint's run found them. Evaluation has a
    record only for the files that the arguments select, so that other edits cannot change a score.
    """
    saved_files = {
        group: Path(record["user_file"])
        for group, record in saved_config.get(RECORDS_KEY, {}).items()
        if record["user_file"]
    }
    user_directory = _validate_user_directory(config_dir) if config_dir else None
    if not (user_directory or is_evaluation):
        directories = (path.parent.parent for path in saved_files.values() if os.path.isfile(path))
        user_directory = next(directories, None)

    choices = {group: saved_config[group]["name"] for group in GROUPS} if saved_config else {}
    unread_groups = set(GROUPS) if saved_config and is_evaluation and not config_dir else set()
    for group, path in saved_files.items():  # A file's `name` can be that of a built-in file.
        if path.stem in list_choices(group, user_directory):
            choices[group] = path.stem
        else:
            unread_groups.add(group)
    choices.update(selection)
    selected_groups = {group.partition("/")[0] for group in selection}
    unread_groups -= selected_groups

    saved_groups = (
        _select_saved_groups(choices, saved_config, user_directory) if saved_config else {}
    )
    unread_groups.update(saved_groups)
    if "task" in saved_groups:
        is_gymnasium = get_task_kind(saved_groups["task"]) is TaskKind.GYMNASIUM
        choices["task"] = "Gymnasium" if is_gymnasium else isaac_gym.BASE_TASK
    if "train" in saved_groups:
        choices["train"] = saved_groups["train"]["family"]

    compose_groups = partial(
        _compose_groups, user_directory=user_directory, saved_groups=saved_groups
    )
    if uses_isaac_gym:
        task_names = list_choices("task", user_directory)
        config = isaac_gym.compose_defaults(choices, compose_groups, task_names)
    else:
        config = compose_groups(choices)
    # Only this module reads the `composition` section, so runs do not store it.
    with open_dict(config):
        composition = config.task.pop("composition", {})

    values = flatten_keys(cast("dict[str, Any]", OmegaConf.to_container(config)))
    records = {
        group: create_record(
            {key: value for key, value in values.items() if _get_group(key) == group},
            _find_user_file(user_directory, group, choices.get(group)),
        )
        for group in (*GROUPS, TOP_LEVEL)
        if group not in unread_groups
    }
    replaced_families = set(composition.get("train_replacements", ()))
    return ComposedFiles(
        config, values, selected_groups, records, user_directory, replaced_families
    )


def list_choices(group: str, user_directory: Path | None = None) -> list[str]:
    """Return the valid values of `task=` or `train=`."""
    user_names = list_config_names(user_directory / group) if user_directory else []
    return [*list_config_names(CONFIG_DIR / group), *user_names]


def load_top_level_defaults() -> DictConfig:
    """Return cfg/config.yaml, without its groups. The caller must not modify it."""
    with translate_config_errors():
        return _parse_yaml((CONFIG_DIR / "config.yaml").read_text(encoding="utf-8"))


def _get_group(key: str) -> str:
    section = key.partition(".")[0]
    return section if section in GROUPS else TOP_LEVEL


def _find_user_file(user_directory: Path | None, group: str, name: str | None) -> Path | None:
    path = user_directory / group / f"{name}.yaml" if user_directory else None
    return path if path and path.is_file() else None


def _validate_user_directory(config_dir: str) -> Path:
    """Return the absolute path of `--config-dir`."""
    directory = Path(config_dir).expanduser().resolve()
    files = [(group, name) for group in GROUPS for name in list_config_names(directory / group)]
    if not files:
        raise UserError(f"--config-dir {config_dir} has no task/NAME.yaml and no train/NAME.yaml.")
    for group, name in files:
        if name in list_choices(group):  # Hydra would silently use the built-in file.
            raise UserError(
                f"{directory / group / name}.yaml has the name of a built-in file. Rename it."
            )
    return directory


def _select_saved_groups(
    choices: Mapping[str, str], saved_config: Mapping[str, Any], user_directory: Path | None
) -> dict[str, Any]:
    """Return the checkpoint's sections that replace a user's files which are not available."""
    # isaacgymenvs has the file of an Isaac Gym task.
    is_isaac_gym = get_task_kind(saved_config["task"]) is TaskKind.ISAAC_GYM
    return {
        group: saved_config[group]
        for group in (("train",) if is_isaac_gym else GROUPS)
        if choices[group] == saved_config[group]["name"]
        and choices[group] not in list_choices(group, user_directory)
    }


def _compose_groups(
    choices: Mapping[str, str], user_directory: Path | None, saved_groups: Mapping[str, Any]
) -> DictConfig:
    """Compose the files that `choices` selects by group, and merge `saved_groups` into them."""
    for group, name in choices.items():
        if group not in GROUPS:
            raise UserError(f"{group}= belongs to sim=isaacgym. Choose the task with task=.")
        valid_names = list_choices(group, user_directory)
        if name not in (*valid_names, isaac_gym.BASE_TASK):
            raise build_unknown_value_error(group, name, valid_names)
    config = _compose_choices(choices, user_directory)
    for group, required_key in (("task", "published"), ("train", "family")):
        if required_key not in (config.get(group) or {}):
            raise UserError(
                f"The file for {group}={choices.get(group)} is incomplete: it has no "
                f"`{required_key}`. Name a file of cfg/{group} under its `defaults:`."
            )
    replacements = OmegaConf.select(config, "task.composition.train_replacements", default={})
    replacement = replacements.get(choices.get("train", ""))
    if replacement:
        config = _compose_choices({**choices, "train": replacement}, user_directory)
    with open_dict(config):
        config.merge_with(dict(saved_groups))
    return config


def _compose_choices(choices: Mapping[str, str], user_directory: Path | None) -> DictConfig:
    if user_directory is None:
        return copy.deepcopy(_compose_builtin_files(choices))
    # A user's file can include a file at any path, so the result is not cached.
    search_path = QuotedString(f"file://{user_directory}", Quote.single).with_quotes()
    with use_config_directory(CONFIG_DIR):
        return compose("config", [*_format_choices(choices), f"hydra.searchpath=[{search_path}]"])


def _compose_builtin_files(choices: Mapping[str, str]) -> DictConfig:
    """Return a cached configuration, which the caller must not modify."""
    files = tuple((path, path.read_bytes()) for path in CONFIG_DIR.rglob("*.yaml"))
    return _compose_cached(_format_choices(choices), files)


@lru_cache(maxsize=64)
def _compose_cached(
    selection: tuple[str, ...], files: tuple[tuple[Path, bytes], ...]
) -> DictConfig:
    """Cache Hydra's slow composition for sweeps and resumed runs. `files` is only a cache key."""
    with use_config_directory(CONFIG_DIR):
        return compose("config", list(selection))


def _format_choices(choices: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(f"{group}={name}" for group, name in choices.items()))


@lru_cache(maxsize=1)
def _parse_yaml(text: str) -> DictConfig:
    return cast(DictConfig, OmegaConf.create(text))
