"""Selects the settings that a checkpoint passes on to another agent."""

from __future__ import annotations

from typing import Any, Mapping

from omegaconf import DictConfig

# Only the agents with a stacked network have these keys of `params.network`.
_STACKED_NETWORK_KEYS = ("separate", "orthogonal_init")
# These keys of `params.config` determine the networks' inputs and the unit of their values.
_SCALING_KEYS = ("normalize_input", "normalize_value", "reward_shaper")
_CRITIC_KEYS = ("normalize_input", "network")


def select_network_settings(saved_train: Mapping[str, Any], train: DictConfig) -> dict[str, Any]:
    """Return the part of `saved_train` that its weights depend on, for the agent of `train`."""
    saved_config = saved_train["params"]["config"]
    saved_critic = saved_config.get("central_value_config", {})
    network = {
        key: value
        for key, value in saved_train["params"]["network"].items()
        if key not in _STACKED_NETWORK_KEYS or key in train.params.network
    }
    config = {key: saved_config[key] for key in _SCALING_KEYS}
    config["central_value_config"] = {
        key: saved_critic[key] for key in _CRITIC_KEYS if key in saved_critic
    }
    return {"params": {"network": network, "config": config}}
