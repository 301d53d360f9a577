"""Tells the settings that a user chose from those that follow from other settings.

A run's config.yaml has resolved values only, so this reads cfg/ and the run's commands.
"""

from __future__ import annotations

import re
from functools import lru_cache

from ensemble_rl.config import CONFIG_DIR
from ensemble_rl.report.run_data import Run, flatten, read_yaml

_INTERPOLATION = re.compile(r"\$\{(\.*)([\w.]+)\}")
_ARGUMENT_KEY = re.compile(r"(?:^| )'?[+~]*([\w.]+)(?==| |$)")
# This interpolation is in the files of isaacgymenvs.
_ISAAC_GYM_COPIES = {("task.env.numEnvs", "num_envs")}


def find_copied_keys(run: Run) -> set[str]:
    """Return the keys that default to another key's value, and have that value."""
    settings = run.settings
    return {
        key
        for key, source in _read_interpolations()
        if key in settings and source in settings and settings[key] == settings[source]
    }


def find_overridden_keys(run: Run) -> set[str]:
    """Return the keys that the run's commands set, or all of its keys if none was recorded."""
    commands = [str(record.get("command")) for record in run.history.records]
    if not commands:
        return set(run.settings)
    # An argument may set a whole section, as in player={games_num:3}. task= and train= are files.
    sections = {key for command in commands for key in _ARGUMENT_KEY.findall(command)}
    prefixes = tuple(f"{section}." for section in sections - {"task", "train"})
    return {key for key in run.settings if f"{key}.".startswith(prefixes)}


@lru_cache(maxsize=1)
def _read_interpolations() -> set[tuple[str, str]]:
    """Return the pairs (key, source) for which a file in cfg/ has `key: ${source}`."""
    pairs = set(_ISAAC_GYM_COPIES)
    for group in ("task", "train"):
        for path in (CONFIG_DIR / group).rglob("*.yaml"):
            for key, value in flatten(read_yaml(path), f"{group}."):
                if match := _INTERPOLATION.fullmatch(str(value)):
                    dots, source = match.groups()
                    parents = key.split(".")[: -len(dots)] if dots else []
                    pairs.add((key, ".".join([*parents, source])))
    return pairs
