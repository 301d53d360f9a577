"""Errors that the command line reports as a message, without a traceback."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Iterable


class UserError(Exception):
    """An argument, a setting or an input file is invalid."""


class RunError(Exception):
    """A correctly configured run cannot continue."""


class DivergenceError(RunError):
    """Training produced NaN or infinity and did not recover."""


def build_unknown_value_error(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """Build an error that lists the `valid` values and suggests the one closest to `name`."""
    choices = sorted(valid)
    closest = get_close_matches(str(name).rpartition(".")[2], choices, n=1)
    hint = f" Did you mean {closest[0]}?" if closest else ""
    return UserError(f"Unknown {kind} '{name}'.{hint}\nValid: {', '.join(choices)}")
