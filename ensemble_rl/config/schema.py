"""Converts a section of the configuration to a validated dataclass."""

from __future__ import annotations

import copy
import dataclasses
from functools import lru_cache, reduce
from typing import Any, ClassVar, Mapping, Sequence, TypeVar, cast

from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from ensemble_rl.errors import UserError, build_unknown_value_error

Schema = TypeVar("Schema")


class Section:
    """The base of dataclasses that validate their settings. The defaults are in cfg/."""

    path: ClassVar[str]
    """The prefix of its keys on the command line."""

    def require(self, key: str, is_valid: bool, expected: str) -> None:
        """Raise a `UserError` that names `key`, its value and `expected`, unless `is_valid`."""
        if not is_valid:
            full_key = self.get_full_key(key)
            raise UserError(f"{full_key} is {self.get_value(key)}; it must be {expected}.")

    def require_positive(self, *keys: str) -> None:
        for key in keys:
            self.require(key, 0 < self.get_value(key) < float("inf"), "above 0")

    def require_non_negative(self, *keys: str) -> None:
        for key in keys:
            self.require(key, 0 <= self.get_value(key) < float("inf"), "0 or more")

    def require_choice(self, key: str, choices: Sequence[object]) -> None:
        expected = "one of " + ", ".join(map(str, choices))
        self.require(key, self.get_value(key) in choices, expected)

    def get_full_key(self, key: str) -> str:
        """Return the name of `key` on the command line."""
        return self.path + key

    def get_value(self, key: str) -> Any:
        """Return the value of a dotted key, such as `mlp.units`."""
        return reduce(getattr, key.split("."), self)


def parse_settings(schema: type[Schema], values: Mapping[str, Any], path: str) -> Schema:
    """Convert `values` to a validated `schema`. Errors name keys with the prefix `path`."""
    plain_values = _convert_whole_floats(values)
    try:
        key = _CacheKey(repr(plain_values), plain_values)
        return copy.deepcopy(_parse_cached(cast(type, schema), key))
    except ConfigKeyError as error:
        valid_keys = get_field_names(error.object_type or schema)
        raise build_unknown_value_error("key", f"{path}{error.full_key}", valid_keys) from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{path}{error.full_key or ''}".rstrip(".") + f": {cause}") from None
    except ValueError as error:  # From a task's checks, which cannot import UserError.
        raise UserError(str(error)) from None


def import_entry_class(entry: str) -> Any:
    """Import the class that `task.entry` names as package.module.Class."""
    try:
        return get_class(entry)
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(f"task.entry: cannot import the class {entry}: {cause}") from None


def get_field_names(schema: type) -> list[str]:
    return [field.name for field in dataclasses.fields(schema)]


@dataclasses.dataclass(frozen=True)
class _CacheKey:
    text: str
    values: Any = dataclasses.field(compare=False)


@lru_cache(maxsize=256)
def _parse_cached(schema: type, key: _CacheKey) -> Any:
    """Cache OmegaConf's slow validation, which a run repeats for each network that it builds."""
    return OmegaConf.to_object(OmegaConf.merge(_build_schema_node(schema), key.values))


@lru_cache(maxsize=None)
def _build_schema_node(schema: type) -> DictConfig:
    return OmegaConf.structured(schema)


def _convert_whole_floats(values: Any) -> Any:
    """Convert whole floats to integers, for `max_frames=2e10`. Float fields convert them back."""
    if isinstance(values, Mapping):
        return {key: _convert_whole_floats(value) for key, value in values.items()}
    return int(values) if isinstance(values, float) and values.is_integer() else values
