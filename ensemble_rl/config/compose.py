"""Composes a run's configuration from cfg/, a checkpoint and `key=value` arguments."""

from __future__ import annotations

import itertools
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Iterator, Mapping, Sequence, cast

import yaml
from hydra import compose
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException
from omegaconf import MISSING, BooleanNode, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ensemble_rl.config import CONFIG_DIR, isaac_gym, published
from ensemble_rl.config.aliases import ALIASES, replace_aliases
from ensemble_rl.config.dotted_keys import flatten_keys
from ensemble_rl.config.file_records import RECORDS_KEY, FileRecord
from ensemble_rl.config.files import GROUPS, compose_files, load_top_level_defaults
from ensemble_rl.config.hydra_context import use_config_directory
from ensemble_rl.config.inheritance import inherit_settings
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.utils import isaac_gym_import

# These values are literal, except for ${...}. Hydra's grammar would reject commas and accents,
# and read 007 as 7.
_TEXT_KEYS = ("experiment", "checkpoint", "train_dir", "config_dir", "wandb_name", "wandb_group")
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass
class Composition:
    config: DictConfig
    """The configuration, with unresolved interpolations."""
    values: dict[str, Any]
    """The leaves of `config` by dotted key, as they were composed."""
    file_records: dict[str, FileRecord]
    assigned_keys: set[str]
    """The leaves that the arguments set."""
    edited_keys: set[str]
    """The other leaves whose files were edited after the checkpoint's run read them."""
    changed_keys: set[str]
    """Those of both sets whose values differ from the checkpoint's, or else from the files', and
    the keys that read such a key of `task.published`."""


def compose_config(
    arguments: Sequence[str], saved_config: Mapping[str, Any] | None = None
) -> DictConfig:
    """Return the configuration of `compose_run`."""
    return compose_run(arguments, saved_config).config


def compose_run(
    arguments: Sequence[str],
    saved_config: Mapping[str, Any] | None = None,
    is_resumed: bool = False,
) -> Composition:
    """Compose the files, then the checkpoint's settings, edits of the files, and `arguments`.

    `saved_config` is a checkpoint's configuration. Its task and agent become the defaults, with
    the settings that they were trained with. Its network is kept even for another agent.
    """
    arguments = replace_aliases(arguments)
    saved_config = saved_config or {}
    selection, overrides = _split_overrides(arguments)
    assignments = flatten_keys({each.key_or_group: each.value() for each in overrides})
    text_keys = [key for key in _TEXT_KEYS if get_text_argument(arguments, key) is not None]
    assigned_keys = {*assignments, *text_keys}

    is_evaluation = get_top_level_value(arguments, "test")
    config_dir = get_text_argument(arguments, "config_dir")
    files = compose_files(
        selection, config_dir, saved_config, uses_isaac_gym(arguments), is_evaluation
    )
    config = files.config
    previous_values = files.values
    edited_keys: set[str] = set()
    if saved_config:
        previous_values, edited_keys = inherit_settings(
            files, saved_config, assignments, is_resumed, is_evaluation
        )
        # The checkpoint already has the keys that its own command added.
        overrides = [_force_addition(override) for override in overrides]
    for alias, key in ALIASES.items():
        if key in assigned_keys | edited_keys:
            OmegaConf.update(config, alias, f"${{{key}}}")
    config = _apply_overrides(overrides, config)
    _apply_text_arguments(arguments, config)

    values = flatten_keys(to_dict(config, resolve=False))
    changed_keys = {
        key
        for key in assigned_keys | edited_keys
        if values.get(key, MISSING) != previous_values.get(key, MISSING)
    }
    changed_arguments = sorted(changed_keys & assigned_keys & values.keys())
    files.require_known_published_keys(changed_arguments)
    published.require_readers(changed_arguments, values)
    for key in changed_keys.copy():
        changed_keys.update(published.find_readers(key, values))
    records = {**saved_config.get(RECORDS_KEY, {}), **files.records}
    return Composition(config, values, records, assigned_keys, edited_keys, changed_keys)


def expand_sweep(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Return the arguments of each run of a sweep such as `seed=1,2 train=SAPG,CPO`.

    As in Hydra's basic sweeper, the last key varies fastest, and a repeated key keeps its first
    position and its last values.
    """
    axes = {}
    for override in _parse_overrides(arguments):
        key = override.get_key_element()
        axes[key] = [f"{key}={value}" for value in _list_sweep_values(override)]
    text_arguments = [argument for argument in arguments if _is_text_argument(argument)]
    return ([*run, *text_arguments] for run in itertools.product(*axes.values()))


def uses_isaac_gym(arguments: Sequence[str]) -> bool:
    """Decide this without importing torch, because Isaac Gym must be imported first."""
    return isaac_gym_import.is_selected(str(get_top_level_value(arguments, "sim")))


def get_top_level_value(arguments: Sequence[str], key: str) -> Any:
    """Return a key of cfg/config.yaml as the run will read it, without composing any group."""
    defaults = load_top_level_defaults()
    values = {each.key_or_group: each.value() for each in _parse_overrides(arguments)}
    default = OmegaConf.select(defaults, key)
    value = values.get(key, default)
    try:
        if "${" in str(value):
            top_level_values = {name: values[name] for name in values if name in defaults}
            value = OmegaConf.select(OmegaConf.merge(defaults, top_level_values), key)
        return (
            BooleanNode(value, is_optional=False)._value() if isinstance(default, bool) else value
        )
    except OmegaConfBaseException as error:
        raise UserError(f"{key}: {str(error).splitlines()[0]}") from None


def get_text_argument(arguments: Sequence[str], key: str) -> str | None:
    """Return the last value given for a text key, without the quotes that Hydra would need."""
    values = [
        each.partition("=")[2] for each in arguments if each.lstrip("+").startswith(f"{key}=")
    ]
    if not values:
        return None
    return "" if values[-1] == "null" else re.sub(r"""^(['"])(.*)\1$""", r"\2", values[-1])


def to_dict(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    try:
        return cast("dict[str, Any]", OmegaConf.to_container(config, resolve=resolve))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def to_yaml(config: DictConfig | dict[str, Any]) -> str:
    """Serialize `config` with its interpolations resolved."""
    values = to_dict(config) if isinstance(config, DictConfig) else config
    return yaml.dump(values, Dumper=_DUMPER, sort_keys=False, allow_unicode=True)


def _split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[Override]]:
    """Return the files that `arguments` select, by group, and the other overrides."""
    selection = {}
    overrides = []
    for override in _parse_overrides(arguments):
        if override.is_sweep_override():
            raise UserError(f"'{override.input_line}' lists several values. Add -m to sweep them.")
        if override.key_or_group in (*GROUPS, isaac_gym.SUBTASK_GROUP):
            selection[override.key_or_group] = str(override.value())
        else:
            overrides.append(override)
    return selection, overrides


def _force_addition(override: Override) -> Override:
    """Convert `+key=value`, which requires a new key, to `++key=value`."""
    return _parse_override(f"+{override.input_line}") if override.is_add() else override


def _apply_overrides(overrides: Sequence[Override], defaults: DictConfig) -> DictConfig:
    """Return the result, which may be `defaults` modified in place."""
    # Hydra takes about 0.2 s for any list of overrides. It is needed only for the prefixes + and
    # ~, for its own keys and for error messages.
    plain_types = (OverrideType.CHANGE, OverrideType.FORCE_ADD)
    if all(each.type in plain_types and each.package is None for each in overrides):
        OmegaConf.set_struct(defaults, True)
        with suppress(OmegaConfBaseException):
            for each in overrides:
                is_forced = each.is_force_add()
                OmegaConf.update(defaults, each.key_or_group, each.value(), force_add=is_forced)
            return defaults

    ConfigStore.instance().store("ensemble_rl_defaults", defaults)
    try:
        with use_config_directory(CONFIG_DIR):
            return compose("ensemble_rl_defaults", [str(each.input_line) for each in overrides])
    except UserError:
        for override in overrides:
            _require_known_key(defaults, override.key_or_group)
        raise


def _apply_text_arguments(arguments: Sequence[str], config: DictConfig) -> None:
    for key in _TEXT_KEYS:
        text = get_text_argument(arguments, key)
        if text is not None:
            try:
                config[key] = text
            except OmegaConfBaseException:
                raise UserError(f"{key}={text} has a ${{...}} that is not closed.") from None


def _list_sweep_values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    with suppress(HydraException):
        return list(override.sweep_string_iterator())
    raise UserError(f"Cannot sweep '{override.input_line}'. List the values, or use range().")


def _parse_overrides(arguments: Sequence[str]) -> list[Override]:
    return [_parse_override(argument) for argument in arguments if not _is_text_argument(argument)]


def _is_text_argument(argument: str) -> bool:
    key, separator, _ = argument.partition("=")
    return bool(separator) and key.lstrip("+") in _TEXT_KEYS


@lru_cache(maxsize=1024)
def _parse_override(argument: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        raise UserError(
            f"Cannot parse '{argument}'. Write settings as key=value, and lists as [1,2]."
        ) from None


def _require_known_key(config: DictConfig, key: str) -> None:
    section: object = OmegaConf.to_container(config)
    for part in key.split("."):
        if not isinstance(section, dict):
            return
        if part not in section:
            raise build_unknown_value_error("key", key, section)
        section = section[part]
