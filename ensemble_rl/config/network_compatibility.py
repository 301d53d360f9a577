"""Refuses the settings under which a checkpoint's weights would compute another function."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any, Mapping

from ensemble_rl.config.dotted_keys import flatten_keys, resolve_key
from ensemble_rl.errors import UserError

_NETWORK = "train.params.network"
_CONFIG = "train.params.config"
_CRITIC = f"{_CONFIG}.central_value_config"
# Matches the keys that only select initial weights, including those of rl-games' network builder.
_INITIALIZATION_KEY = re.compile(r"\.(initial_log_std|initializer|\w+_init)\b")


class CheckpointUse(Enum):
    RESUME = auto()
    """Loads every network as it is, including the discriminator."""
    WARM_START = auto()
    """Converts the weights to another `latent_size`, `separate` or `initial_log_std`."""
    EVALUATION = auto()
    """Loads only the actor."""


def require_same_network(
    checkpoint: Mapping[str, Any], config: Mapping[str, Any], use: CheckpointUse
) -> None:
    """Raise a `UserError` that names the first setting of `config` that the weights do not fit."""
    is_resumed = use is CheckpointUse.RESUME
    keys = [_NETWORK, f"{_CONFIG}.normalize_input"]
    if use is not CheckpointUse.EVALUATION:
        keys.append(f"{_CONFIG}.normalize_value")
        if checkpoint.get("critic") is not None:
            keys += (f"{_CRITIC}.normalize_input", f"{_CRITIC}.network")
    if is_resumed and checkpoint.get("discriminator") is not None:
        keys.append(f"{_CONFIG}.discriminator_units")
    saved_values = _read_values(checkpoint["config"], keys)
    values = _read_values(config, keys)

    ignored_keys = {f"{_NETWORK}.mlp.regularizer.name"}  # rl-games does not read it.
    if not saved_values[f"{_NETWORK}.rnn.units"]:
        ignored_keys.update(f"{_NETWORK}.rnn.{key}" for key in ("layer_norm", "before_mlp"))
    if use is CheckpointUse.WARM_START:
        ignored_keys.update(
            f"{_NETWORK}.{key}" for key in ("latent_size", "separate", "initial_log_std")
        )
    for key, saved_value in saved_values.items():
        value = values.get(key, saved_value)
        is_initialization = _INITIALIZATION_KEY.search(key)
        if value == saved_value or key in ignored_keys:
            continue
        if is_initialization and use is CheckpointUse.EVALUATION:
            continue
        reason = "does not initialize them again" if is_initialization else "cannot convert them"
        name = key if "task" in config else _format_rl_games_key(key)
        raise UserError(
            f"{name} is {value}, but the checkpoint's weights have {saved_value}, and loading "
            f"{reason}.\nSet it to {saved_value}, or start a run without the checkpoint."
        )


def _format_rl_games_key(key: str) -> str:
    """Return the name of `key` in the YAML file of another rl-games project."""
    return key.replace("train.", "", 1).replace(
        "initial_log_std", "space.continuous.sigma_init.val"
    )


def _read_values(config: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return the resolved leaves under `keys`, by the names that a YAML file gives them."""
    sections = {key: resolve_key(config, key) for key in keys}
    leaves = flatten_keys({key: value for key, value in sections.items() if value is not None})
    values = {key.replace(".stock.", "."): value for key, value in leaves.items()}
    values.setdefault(f"{_NETWORK}.rnn.units", 0)
    return values
