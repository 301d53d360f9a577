"""Completes a `resume=True` command with the arguments that a run's history stores."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, Mapping, Sequence

from ensemble_rl.config.aliases import replace_aliases
from ensemble_rl.config.inheritance import LAUNCH_KEYS
from ensemble_rl.runner import resume
from ensemble_rl.runs import history, untrained


def restart_if_untrained(arguments: Sequence[str]) -> Sequence[str]:
    """Turn the resume of a run that completed no iteration into a new run, with any settings."""
    checkpoint_path = resume.find_checkpoint_to_resume(replace_aliases(arguments))
    if checkpoint_path is None or not untrained.is_replaceable(checkpoint_path.parents[1]):
        return arguments
    return format_new_run(arguments, read_stored_arguments(checkpoint_path.parents[1]))


def format_new_run(arguments: Sequence[str], stored_arguments: Mapping[str, str]) -> list[str]:
    """Return `arguments` with `resume=False`.

    A command with `task=` or `checkpoint=` is complete. Any other one is an abbreviation, as
    `experiment=NAME resume=True` is, and `stored_arguments` supply the keys that it omits.
    """
    given = index_by_key(arguments)
    is_complete = "task" in given or "checkpoint" in given
    inherited = {} if is_complete else stored_arguments
    return list({**inherited, **given, "resume": "resume=False"}.values())


def read_stored_arguments(run_directory: Path) -> dict[str, str]:
    """Return the latest argument for each key that any start has set, except `LAUNCH_KEYS`."""
    starts = history.read_starts(run_directory)
    arguments = index_by_key(argument for start in starts for argument in start.arguments)
    return {key: argument for key, argument in arguments.items() if key not in LAUNCH_KEYS}


def index_by_key(arguments: Iterable[str]) -> dict[str, str]:
    """Map each key, without Hydra's prefixes + and ~, to its last `key=value` argument."""
    return {each.lstrip("+~").partition("=")[0]: each for each in replace_aliases(list(arguments))}
