"""Rejects the settings of rl-games that are supported at only one value."""

from __future__ import annotations

from typing import Any, Mapping

from ensemble_rl.errors import UserError


def find_unsupported_key(section: Mapping[str, Any], supported: Mapping[str, Any]) -> str | None:
    """Return the first key that `section` sets to a value other than the `supported` one."""
    return next((key for key, value in supported.items() if section.get(key, value) != value), None)


def require_supported_values(
    section: Mapping[str, Any], path: str, supported: Mapping[str, Any]
) -> None:
    """Raise for a key of `find_unsupported_key`. `path` locates `section` under `params`."""
    key = find_unsupported_key(section, supported)
    if key:
        advice = "Remove it" if supported[key] is None else f"Set it to {supported[key]}"
        raise UserError(
            f"params.{path}.{key}={section[key]} is not supported by this agent. {advice}."
        )
