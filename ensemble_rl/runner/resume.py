"""Finds the checkpoint that `resume=True` continues, and composes that run's configuration."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from ensemble_rl.config.aliases import replace_aliases
from ensemble_rl.config.compose import (
    Composition,
    compose_config,
    compose_run,
    get_text_argument,
    get_top_level_value,
    to_dict,
)
from ensemble_rl.config.dotted_keys import resolve_key
from ensemble_rl.config.file_records import RECORDS_KEY
from ensemble_rl.config.files import TOP_LEVEL
from ensemble_rl.errors import UserError
from ensemble_rl.runs.directory import LAST_CHECKPOINT

# By the name that errors use.
_IDENTITY_KEYS = {
    "task": "task.name",
    "task.id": "task.id",
    "train": "train.name",
    "train.params.algo.name": "train.params.algo.name",
    "num_policies": "train.params.config.num_policies",
    "seed": "train.params.seed",
}


def find_checkpoint_to_resume(arguments: Sequence[str]) -> Path | None:
    """Return the run's last checkpoint, or None without `resume=True` or before the first save."""
    if not get_top_level_value(arguments, "resume"):
        return None
    arguments = replace_aliases(arguments)
    path_parts = [get_text_argument(arguments, key) or "" for key in ("train_dir", "experiment")]
    if not any("${" in part for part in path_parts):
        # Nested keys may belong to a task or an agent that only the checkpoint names.
        arguments = [argument for argument in arguments if "." not in argument.partition("=")[0]]
    config = to_dict(compose_config(arguments), resolve=False)
    train_dir, experiment = (
        resolve_key(config, f"train.params.config.{key}")
        for key in ("train_dir", "full_experiment_name")
    )
    if not experiment:
        raise UserError("resume=True needs experiment=NAME, the run to continue.")
    path = Path(train_dir, experiment, LAST_CHECKPOINT).expanduser()
    return path if path.is_file() else None


def compose_resumed_run(arguments: Sequence[str], saved_config: Mapping[str, Any]) -> Composition:
    """Apply `arguments` to a checkpoint's configuration, including its top-level keys."""
    record = saved_config.get(RECORDS_KEY, {}).get(TOP_LEVEL)
    if not record or record["values"]["sim"] == get_top_level_value([], "sim"):
        arguments = [f"sim={saved_config['sim']}", *arguments]  # It selects the task's files.
    composition = compose_run(arguments, saved_config, is_resumed=True)
    config = composition.config
    if config.seed == -1:  # The checkpoint has the seed that seed=-1 generated.
        config.seed = saved_config["seed"]
    return composition


def require_same_run(
    config: Mapping[str, Any], saved_config: Mapping[str, Any], run_directory: Path
) -> None:
    """Raise if the resolved `config` changes the task, the agent, `num_policies` or the seed."""
    for name, key in _IDENTITY_KEYS.items():
        saved_value = resolve_key(saved_config, key)
        value = resolve_key(config, key)
        if saved_value != value:
            raise UserError(
                f"{run_directory} is a run with {name}={saved_value}, and cannot be resumed with "
                f"{name}={value}.\n"
                "Choose another experiment=NAME. With checkpoint=RUN it starts from those weights."
            )


def restore_initial_checkpoint(
    composition: Composition, saved_config: Mapping[str, Any], run_directory: Path
) -> None:
    """Keep the `checkpoint` that the run started from. Raise if the arguments name another one."""
    config = composition.config
    saved_argument = saved_config["checkpoint"]
    # A run without records may have lost its `checkpoint` in an earlier resume.
    if config.checkpoint and (saved_argument or RECORDS_KEY in saved_config):
        path, saved_path, directory = (
            Path(each).expanduser().resolve()
            for each in (config.checkpoint, saved_argument, run_directory)
        )
        is_original = bool(saved_argument) and path == saved_path
        if not is_original and path not in (directory, directory / LAST_CHECKPOINT):
            raise UserError(
                f"checkpoint={config.checkpoint} has no effect: resume=True continues "
                f"{run_directory}, which started from {saved_argument or 'new weights'}.\n"
                "Remove it, or choose another experiment=NAME."
            )
        config.checkpoint = saved_argument
