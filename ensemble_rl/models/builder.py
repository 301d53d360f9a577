"""Builds networks from an agent's `params`, and loads stored weights into them."""

from __future__ import annotations

import io
import os
import shutil
from contextlib import redirect_stdout
from typing import Any, Callable, Mapping

import torch
from rl_games.algos_torch.network_builder import NetworkBuilder
from torch import Tensor, nn

from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.errors import UserError
from ensemble_rl.models.actor_critic import ActorCritic
from ensemble_rl.models.base import Network
from ensemble_rl.models.matmul import DTYPES, resolve_precision
from ensemble_rl.models.rl_games_network import RlGamesActorCritic
from ensemble_rl.models.stacked import StackedActorCritic

NetworkFactory = Callable[[Mapping[str, Any], int, int], Any]
"""Maps `params`, the observation size and the action size to a network that is on the CPU."""


class ModelBuilder:
    """Adapts a `NetworkFactory` to the object whose `build` rl-games' constructors call."""

    def __init__(self, factory: NetworkFactory, params: Mapping[str, Any]) -> None:
        self._factory = factory
        self._params = params

    def build(self, sizes: Mapping[str, Any]) -> Any:
        return self._factory(self._params, sizes["input_shape"][0], sizes["actions_num"])


def build_actor_critic(
    params: Mapping[str, Any], num_observations: int, num_actions: int
) -> ActorCritic | RlGamesActorCritic:
    """Build one network for `num_policies` policies."""
    config = params["config"]
    section = params["network"]
    sizes = (num_observations, num_actions, config["num_policies"])
    network: ActorCritic | RlGamesActorCritic
    if "stock" in section:
        network = RlGamesActorCritic(
            section["stock"], section["latent_size"], *sizes, config["normalize_input"]
        )
    else:
        settings = NetworkSettings.read(section)
        device = torch.device(config["device"])
        compiled = should_compile(config["torch_compile"], device, on_cpus=False)
        dtype = _get_dtype(config)
        network = ActorCritic(settings, *sizes, dtype, config["normalize_input"], compiled)
        _apply_initializers(network, settings)
    set_value_limit(network, config)
    return network


def build_stacked_actor_critic(
    params: Mapping[str, Any], num_observations: int, num_actions: int
) -> StackedActorCritic:
    """Build CAPO's network."""
    config = params["config"]
    settings = NetworkSettings.read(params["network"])
    network = StackedActorCritic(
        settings, num_observations, num_actions, _get_dtype(config), config["normalize_input"]
    )
    _apply_initializers(network, settings)
    set_value_limit(network, config)
    return network


def set_value_limit(network: Network, config: Mapping[str, Any]) -> None:
    if config["normalize_value"]:  # Otherwise values are in the reward's units, and have no limit.
        network.value_mean_std.limit = config["normalized_value_limit"]


def should_compile(setting: bool | None, device: torch.device, on_cpus: bool) -> bool:
    """Resolve `torch_compile`. None is true on a GPU, and with `on_cpus` if there is a compiler."""
    if setting is not None:
        return setting
    return device.type == "cuda" or (on_cpus and bool(shutil.which(os.environ.get("CXX", "g++"))))


def load_network(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Call `load_state_dict`, but report only the first mismatch, as a `UserError`."""
    model_state = network.state_dict()
    for name in {**state, **model_state}:
        checkpoint_shape = list(state[name].shape) if name in state else "none"
        model_shape = list(model_state[name].shape) if name in model_state else "none"
        if checkpoint_shape != model_shape:
            raise UserError(
                f"Shape mismatch for parameter {name}: the checkpoint has {checkpoint_shape}, "
                f"the model expects {model_shape}.\n"
                "The task's sizes and train.params.network must match its run. So must "
                "num_policies, to evaluate or resume it."
            )
    network.load_state_dict(state)


def _get_dtype(config: Mapping[str, Any]) -> torch.dtype:
    return DTYPES[resolve_precision(config["precision"], torch.device(config["device"]))]


def _apply_initializers(
    network: ActorCritic | StackedActorCritic, settings: NetworkSettings
) -> None:
    if settings.initializer:
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
        _initialize(settings.initializer, [layer.weight for layer in layers])
    if settings.mu_init:
        _initialize(settings.mu_init, [network.get_mean_weights()])


@torch.no_grad()
def _initialize(section: Mapping[str, Any], weights: list[Tensor]) -> None:
    try:
        with redirect_stdout(io.StringIO()):
            initializer = NetworkBuilder.BaseNetwork().init_factory.create(**section)
            for weight in weights:
                initializer(weight)
    except (ValueError, TypeError) as error:
        raise UserError(f"rl-games has no initializer {dict(section)}: {error}") from None
