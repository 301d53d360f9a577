"""`task.published`: the training settings of a task, which cfg/train reads by interpolation."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Callable, Container, Iterable, Mapping

from omegaconf import DictConfig, OmegaConf

from ensemble_rl.errors import UserError, build_unknown_value_error

PREFIX = "task.published."
# Matches ${published:NAME,...} and ${task.published.NAME}.
_REFERENCE = re.compile(r"\$\{[\w.]*published[:.]\s*([a-z_]\w*)")
_FAMILY = re.compile(r"^family: *['\"]?(\w+)", re.MULTILINE)


def _resolve_published(key: str, default: Any, *, _root_: DictConfig) -> Any:
    """Implement `${published:KEY,DEFAULT}`. OmegaConf passes the configuration as `_root_`."""
    task_value = OmegaConf.select(_root_, PREFIX + key, default=default)
    return OmegaConf.select(_root_, f"{PREFIX}{_root_.train.family}.{key}", default=task_value)


OmegaConf.register_new_resolver("published", _resolve_published)


def find_readers(key: str, values: Mapping[str, Any]) -> list[str]:
    """Return the keys of the flattened `values` that take their value from the published `key`."""
    name = key.rpartition(".")[2]
    family_key = f"{PREFIX}{values['train.family']}.{name}"
    if key != family_key and (key != PREFIX + name or family_key in values):
        return []
    return [reader for reader, value in values.items() if name in _REFERENCE.findall(str(value))]


def require_readers(keys: Iterable[str], values: Mapping[str, Any]) -> None:
    """Raise if one of `keys` is under `task.published`, and no key of `values` reads it."""
    for key in keys:
        if not key.startswith(PREFIX) or find_readers(key, values):
            continue
        reason = "does not read it, or another argument overrides the setting that does"
        family_key = f"{PREFIX}{values['train.family']}.{key.rpartition('.')[2]}"
        if find_readers(family_key, values) and family_key in values:
            reason = f"reads {family_key}"
        raise UserError(f"{key} has no effect: train={values['train.name']} {reason}.")


def require_known_keys(
    keys: Iterable[str],
    builtin_directory: Path,
    user_sources: str,
    replaced_families: Container[str],
    compose_family: Callable[[str], object],
) -> None:
    """Raise if one of the dotted `keys` is under `task.published`, and no agent could read it.

    Args:
        builtin_directory: cfg/.
        user_sources: The text of the user's files, which may read further keys.
        replaced_families: The families that the task replaces with another.
        compose_family: Returns the unresolved configuration of a built-in family.
    """
    paths = [builtin_directory / "config.yaml", *(builtin_directory / "train").rglob("*.yaml")]
    builtin_sources = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    builtin_families = set(_FAMILY.findall(builtin_sources))
    families = {
        family
        for family in builtin_families.union(_FAMILY.findall(user_sources))
        if family not in replaced_families
    }
    user_names = set(_REFERENCE.findall(user_sources))
    names = user_names.union(_REFERENCE.findall(builtin_sources))
    for key in (key for key in keys if key.startswith(PREFIX)):
        section, _, name = key[len(PREFIX) :].partition(".")
        if section in user_names or (not name and section in names):
            continue
        if not name:
            raise build_unknown_value_error("key", key, names)
        if section not in families:
            raise build_unknown_value_error("agent family", PREFIX + section, families)
        family_names = names
        if section in builtin_families:
            family_names = user_names.union(_REFERENCE.findall(str(compose_family(section))))
        if name not in family_names:
            raise build_unknown_value_error("key", key, family_names)
