"""Assigns a sweep's runs to numbered directories. With `resume=True`, it matches their settings."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Collection, Sequence

from ensemble_rl.config.aliases import replace_aliases
from ensemble_rl.config.compose import (
    compose_config,
    get_text_argument,
    get_top_level_value,
    to_dict,
)
from ensemble_rl.config.dotted_keys import flatten_keys, resolve_key
from ensemble_rl.config.file_records import RECORDS_KEY, find_edited_keys
from ensemble_rl.errors import UserError
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.runner.stored_arguments import (
    LAUNCH_KEYS,
    format_new_run,
    index_by_key,
    read_stored_arguments,
)
from ensemble_rl.runs import checkpoints, history, untrained
from ensemble_rl.runs.directory import LAST_CHECKPOINT
from ensemble_rl.utils.process_pool import Job

# A stored run continues with another value of these keys, unless the sweep varies the key.
_ADJUSTABLE_KEYS = re.compile(
    "|".join(LAUNCH_KEYS)
    + r"|max_frames|max_iterations|config_dir|wandb_.*|capture_video.*|train\.params\.torch_threads"
    r"|train\.params\.config\."
    r"(score_to_win|save_.*|print_stats|torch_compile|cuda_graphs|player\..*)"
)
_LOCATION_KEYS = ("resume", "train_dir", "experiment")


@dataclass
class _RunIdentity:
    """The settings of a stored run or of a job."""

    config: dict[str, Any]
    """The `config` of its checkpoints."""
    keys: Collection[str]
    """The keys that its commands set."""
    first_arguments: Sequence[str]

    def matches(self, stored: _RunIdentity, required_keys: Collection[str]) -> bool:
        """Compare set and edited keys, except adjustable keys that are not in `required_keys`."""
        keys = {"task", "train", *self.keys, *stored.keys}
        records = self.config[RECORDS_KEY]
        stored_keys = flatten_keys(stored.config)
        for group, stored_record in stored.config.get(RECORDS_KEY, {}).items():
            if group in records:
                keys.update(find_edited_keys(stored_record, records[group], stored_keys))
        return all(
            self.get_value(key, stored) == stored.get_value(key, self)
            for key in keys.difference(_LOCATION_KEYS)
            if key in required_keys or not _ADJUSTABLE_KEYS.fullmatch(key)
        )

    def get_value(self, key: str, other: _RunIdentity) -> Any:
        """Return the value of `key` in a form that can be compared with that of `other`."""
        text = get_text_argument(self.first_arguments, key)
        other_text = get_text_argument(other.first_arguments, key)
        if key == "checkpoint":  # A resume may have cleared this key in the configuration.
            return os.path.normpath(text or ".")
        if key == "seed" and text == other_text == "-1":
            return text  # Each has a random seed.
        if key in ("task", "train"):
            # A user's file can inherit its `name`, so the file names must match too.
            return self.config[key]["name"], text if text and other_text else None
        return resolve_key(self.config, key)


def plan_sweep(runs: Sequence[Sequence[str]]) -> list[Job]:
    """Return a job for the arguments of each run, in the same order."""
    runs = [replace_aliases(run) for run in runs]
    if any(get_top_level_value(run, "multi_gpu") for run in runs):
        raise UserError("-m cannot sweep with multi_gpu=True. Start torchrun once for each run.")
    indexed_runs = [index_by_key(run) for run in runs]
    swept_keys = [
        key
        for key, argument in indexed_runs[0].items()
        if any(run[key] != argument for run in indexed_runs)
    ]
    if "resume" in swept_keys:
        raise UserError("-m cannot sweep resume. Give resume=True or resume=False.")
    experiment = get_text_argument(runs[0], "experiment")
    numbered_runs = [(index, list(run)) for index, run in enumerate(runs)]
    if experiment and get_top_level_value(runs[0], "resume"):
        numbered_runs = _match_stored_runs(runs, swept_keys)

    jobs = []
    for index, (number, arguments) in enumerate(numbered_runs):
        words = [f"Job {index + 1} of {len(runs)}:"]
        words += [indexed_runs[index][key] for key in swept_keys]
        if experiment:
            words.append(f"experiment={experiment}/{number}")
            arguments.append(words[-1])
        jobs.append(Job(arguments, " ".join(words)))
    return jobs


def _match_stored_runs(
    runs: Sequence[Sequence[str]], swept_keys: Sequence[str]
) -> list[tuple[int, list[str]]]:
    """Return each run's number and arguments. Only a run that has a match keeps `resume=True`."""
    parents = [_get_sweep_directory(run) for run in runs]
    directories = [path for parent in dict.fromkeys(parents) for path in _list_runs(parent)]
    trained_directories = [path for path in directories if not untrained.is_replaceable(path)]
    unmatched = {
        path: _load_identity(path)
        for path in trained_directories
        if (path / LAST_CHECKPOINT).is_file()
    }
    shared_arguments = _find_shared_arguments(directories)
    new_runs = [format_new_run(run, shared_arguments) for run in runs]
    identities = [
        _RunIdentity(resolve_run_spec(run).checkpoint_config, index_by_key(run), run)
        for run in new_runs
    ]

    numbers: dict[int, int] = {}
    # Stored runs can differ only in a limit, so those that have the job's limits take precedence.
    for is_exact in (True, False):
        for index, identity in enumerate(identities):
            exact_keys = set(identity.keys).difference(LAUNCH_KEYS) if is_exact else ()
            required_keys = {*swept_keys, *exact_keys}
            for path, stored in unmatched.items() if index not in numbers else ():
                if path.parent == parents[index] and identity.matches(stored, required_keys):
                    numbers[index] = int(path.name)
                    del unmatched[path]
                    break

    used_numbers = {int(path.name) for path in trained_directories}
    unused_numbers = (number for number in count() if number not in used_numbers)
    return [
        (numbers[index], list(run)) if index in numbers else (next(unused_numbers), new_runs[index])
        for index, run in enumerate(runs)
    ]


def _get_sweep_directory(arguments: Sequence[str]) -> Path:
    train_dir = get_text_argument(arguments, "train_dir")
    parts = [
        get_top_level_value([], "train_dir") if train_dir is None else train_dir,
        get_text_argument(arguments, "experiment"),
    ]
    if any("${" in str(part) for part in parts):
        config = to_dict(compose_config(arguments))
        parts = [config["train_dir"], config["experiment"]]
    return Path(*map(str, parts)).expanduser()


def _list_runs(sweep_directory: Path) -> list[Path]:
    paths = (path for path in sweep_directory.glob("*") if re.fullmatch(r"0|[1-9]\d*", path.name))
    return sorted(paths, key=lambda path: int(path.name))


def _load_identity(run_directory: Path) -> _RunIdentity:
    # An earlier version could rewrite config.yaml with values that the run never trained with.
    config = checkpoints.load_checkpoint(run_directory / LAST_CHECKPOINT)["config"]
    starts = history.read_starts(run_directory)
    first_arguments = starts[0].arguments if starts else []
    keys = read_stored_arguments(run_directory)
    return _RunIdentity(config, keys, first_arguments)


def _find_shared_arguments(run_directories: Sequence[Path]) -> dict[str, str]:
    """Return, by key, the arguments that all the runs with a history have in common."""
    stored = list(filter(None, map(read_stored_arguments, run_directories)))
    return {
        key: argument
        for key, argument in (stored[0] if stored else {}).items()
        if all(arguments.get(key) == argument for arguments in stored)
    }
