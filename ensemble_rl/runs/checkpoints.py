"""Checkpoint files, which are written atomically and read without running pickled code."""

from __future__ import annotations

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any, Mapping

import torch

from ensemble_rl.errors import UserError
from ensemble_rl.runs.migrations import FORMAT_VERSION, migrate_checkpoint
from ensemble_rl.utils.files import write_atomically
from ensemble_rl.utils.state_dict import StateDict, require_checkpoint_keys

# Every agent writes these. None is a value: it says that the run did not record that state.
_COMMON_KEYS = (
    "config",
    "model",
    "interface",
    "optimizer",
    "optimizer_steps",
    "critic",
    "epoch",
    "frame",
    "best_score",
    "env_state",
    "learning_rate_setting",
    "progress",
    "environments",
    "logs",
)
# A file omits these if they are None, and lists them under `omitted_keys`.
_OPTIONAL_KEYS = ("population", "discriminator", "discriminator_optimizer", "environments", "logs")


def save_checkpoint(path: Path, state: StateDict) -> None:
    write_atomically(path, serialize_checkpoint(state))


def serialize_checkpoint(state: StateDict) -> bytes:
    omitted_keys = [key for key in _OPTIONAL_KEYS if key in state and state[key] is None]
    contents = {key: value for key, value in state.items() if key not in omitted_keys}
    buffer = io.BytesIO()
    torch.save({**contents, "format_version": FORMAT_VERSION, "omitted_keys": omitted_keys}, buffer)
    return buffer.getvalue()


def load_checkpoint(path: Path) -> StateDict:
    """Read a checkpoint of any released format, and return it in the current format."""
    return decode_checkpoint(_read_file(path), path)


def decode_checkpoint(contents: Any, path: object = "The checkpoint") -> StateDict:
    """Check and upgrade a file's contents, to give what `get_full_state_weights` returns."""
    state = dict(contents) if isinstance(contents, dict) else {}
    version = state.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} is not an ensemble-rl checkpoint.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this version reads up to "
            f"{FORMAT_VERSION}. Upgrade ensemble-rl."
        )
    with require_checkpoint_keys(path):
        if not all(isinstance(state[key], dict) for key in ("model", "config")):
            raise UserError(f"{path} is not an ensemble-rl checkpoint.")
        migrate_checkpoint(state)
        del state["format_version"]
        state.update(dict.fromkeys(state.pop("omitted_keys")))
        population_keys = ("leader", "population") if is_population(state) else ()
        for key in (*_COMMON_KEYS, *population_keys):
            if key not in state:
                raise KeyError(key)
    return state


def is_population(checkpoint: Mapping[str, Any]) -> bool:
    """Return whether each policy of the checkpoint's run has its own network."""
    return "leader" in checkpoint or "population" in checkpoint


def select_policy(checkpoint: Mapping[str, Any], requested: int | None) -> tuple[int, Any]:
    """Return the index of the policy, by default the leader, and the state whose `model` has it."""
    if not is_population(checkpoint):
        with require_checkpoint_keys():
            members = [checkpoint] * len(checkpoint["model"]["log_std"])
        leader = len(members) - 1
    else:
        members = checkpoint["population"]
        leader = checkpoint["leader"]
    if requested is None or requested == leader:
        return leader, checkpoint
    if members is None:
        raise UserError(f"This checkpoint holds only member {leader}. Give nn/last.pth.")
    if not 0 <= requested < len(members):
        raise UserError(
            f"There is no policy {requested}: this checkpoint has 0 to {len(members) - 1}."
        )
    return requested, members[requested]


def _read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise UserError(f"{path} is truncated, or is not an ensemble-rl checkpoint.")
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} holds pickled objects, which could run code and are never loaded. "
            "It is not an ensemble-rl checkpoint."
        ) from None
    except (RuntimeError, EOFError, LookupError, ValueError, zipfile.BadZipFile):
        raise UserError(f"{path} is corrupt, or is not an ensemble-rl checkpoint.") from None
