"""Reads and filters nested configurations by dotted key, as plain data."""

from __future__ import annotations

from typing import Any, Container, Mapping

from omegaconf import OmegaConf

from ensemble_rl.config.file_records import RECORDS_KEY


def flatten_keys(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `section` by dotted key. A list is one leaf."""
    leaves = {}
    for name, value in section.items():
        if isinstance(value, Mapping):
            leaves.update(flatten_keys(value, f"{prefix}{name}."))
        else:
            leaves[f"{prefix}{name}"] = value
    return leaves


def remove_keys(
    section: Mapping[str, Any], keys: Container[str], prefix: str = ""
) -> dict[str, Any]:
    """Return a copy of `section` without the dotted `keys`."""
    return {
        name: remove_keys(value, keys, f"{prefix}{name}.") if isinstance(value, Mapping) else value
        for name, value in section.items()
        if f"{prefix}{name}" not in keys
    }


def get_value(section: Any, key: str) -> Any:
    """Return the unresolved value of `key`, or None if it is absent."""
    for name in key.split("."):
        section = section.get(name) if isinstance(section, Mapping) else None
    return section


def resolve_key(config: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key` with its interpolations resolved, or None if it is absent."""
    value = get_value(config, key)
    # Building a DictConfig is slow, so it is avoided for a literal and for ${TOP_LEVEL_KEY}.
    if "${" not in str(value):
        return value
    if str(value)[2:-1] in config.keys() - {key}:
        return resolve_key(config, value[2:-1])
    value = OmegaConf.select(OmegaConf.create(remove_keys(config, [RECORDS_KEY])), key)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
