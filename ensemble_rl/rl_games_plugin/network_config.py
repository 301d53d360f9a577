"""Converts the `network` section of an rl-games YAML file to the format of cfg/train."""

from __future__ import annotations

from typing import Any, Mapping

from ensemble_rl.errors import UserError
from ensemble_rl.models.mlp import ACTIVATIONS
from ensemble_rl.rl_games_plugin.validation import find_unsupported_key, require_supported_values


def translate_network(
    rl_games_network: Mapping[str, Any], defaults: Mapping[str, Any], is_stacked: bool
) -> dict[str, Any]:
    """Return the settings of the built-in network, which is faster, if it can match the section.

    Otherwise the result has the section under `stock`, for rl-games' network builder. A stacked
    network has no such fallback.
    """
    space = rl_games_network.get("space", {}).get("continuous", {})
    require_supported_values(rl_games_network, "network", {"cnn": None})
    require_supported_values(space, "network.space.continuous", {"fixed_sigma": True})
    latent_size = rl_games_network.get("latent_size", defaults["latent_size"])
    incompatible_key = _find_incompatible_key(rl_games_network, space, is_stacked)
    if incompatible_key and is_stacked:
        raise UserError(
            f"params.network.{incompatible_key} is not supported by this agent, "
            "whose experts are plain MLPs."
        )
    if incompatible_key:
        return {"latent_size": latent_size, "stock": dict(rl_games_network)}

    mlp = rl_games_network["mlp"]
    rnn = rl_games_network.get("rnn")
    return {
        "latent_size": latent_size,
        "initial_log_std": space["sigma_init"]["val"],
        "mlp": {"units": list(mlp["units"]), "activation": mlp["activation"]},
        "rnn": rnn and {key: rnn.get(key, False) for key in ("units", "layer_norm", "before_mlp")},
        "separate": rl_games_network.get("separate", False),
        "initializer": _translate_initializer(mlp["initializer"]),
        "mu_init": _translate_initializer(space["mu_init"]),
    }


def _find_incompatible_key(
    rl_games_network: Mapping[str, Any], space: Mapping[str, Any], is_stacked: bool
) -> str | None:
    """Return the first key whose value the built-in network does not implement."""
    mlp = rl_games_network.get("mlp", {})
    rnn = rl_games_network.get("rnn", {})
    sigma_init = space.get("sigma_init", {})
    supported_network: dict[str, Any] = {"name": "actor_critic", "value_activation": "None"}
    supported_network.update({"rnn": None} if is_stacked else {"separate": False})
    supported_rnn = {"name": "lstm", "layers": 1, "concat_output": False}
    if not rnn.get("before_mlp"):
        supported_rnn["concat_input"] = False
    for prefix, section, supported in (
        ("", rl_games_network, supported_network),
        ("mlp.", mlp, {"d2rl": False}),
        ("rnn.", rnn, supported_rnn),
        ("space.continuous.", space, {"mu_activation": "None", "sigma_activation": "None"}),
        ("space.continuous.sigma_init.", sigma_init, {"name": "const_initializer"}),
    ):
        key = find_unsupported_key(section, supported)
        if key:
            return prefix + key
    conditions = {
        "mlp.units": mlp.get("units"),
        "mlp.activation": mlp.get("activation") in ACTIVATIONS,
        "mlp.initializer": "initializer" in mlp,
        "space.continuous.mu_init": "mu_init" in space,
        "space.continuous.sigma_init.val": "val" in sigma_init,
    }
    return next((key for key, is_met in conditions.items() if not is_met), None)


def _translate_initializer(initializer: Mapping[str, Any]) -> dict[str, Any] | None:
    return None if initializer["name"] == "default" else dict(initializer)
