"""Loads stored policies into a network with another ensemble size, latent size or layout.

A latent z enters a network only through linear layers, as W_x x + W_z z + b. Adding the source
policy's W_z z to b and zeroing W_z makes every latent give that policy. The new latents keep their
random initial values, so the first step on W_z already moves the policies apart.
"""

from __future__ import annotations

from typing import Iterable, Mapping, NamedTuple

import torch
from torch import Tensor, nn

from ensemble_rl.errors import UserError
from ensemble_rl.models.asymmetric import Critic
from ensemble_rl.models.base import Network
from ensemble_rl.models.builder import load_network
from ensemble_rl.models.mlp_layouts import convert_mlp_layout
from ensemble_rl.models.rl_games_network import RlGamesActorCritic, RlGamesLayers
from ensemble_rl.utils.state_dict import StateDict


class _LatentMap(NamedTuple):
    """Gives a policy's stored latent as `offset + basis @ z`, where z is its new latent."""

    offset: Tensor
    """[stored latent_size]"""
    basis: Tensor
    """[stored latent_size, new latent_size]"""


@torch.no_grad()
def load_policies(
    network: Network, critic: Critic | None, state: StateDict, policy: int | None = None
) -> None:
    """Load the `model` and the `critic` of a checkpoint or of a population member.

    With equal ensemble sizes, each policy continues the stored one with its ID, provided that the
    new latents have enough dimensions. Otherwise all start as `policy`, by default the leader.
    """
    source = _copy_to_device(state["model"], network)
    latent_map = None
    if not has_same_shapes(source, network.state_dict()):
        source = convert_mlp_layout(source, network.state_dict())
        latents = _get_latents(network.state_dict()).clone()
        stored_latents = _get_latents(source)
        if latents.shape != stored_latents.shape:
            policy_ids = _select_policies(stored_latents, latents, policy)
            latent_map = _fit_latents(stored_latents[policy_ids], latents)
            source = _map_input_weights(source, _find_input_weights(network), latent_map)
            source["log_std"] = source["log_std"][policy_ids]
        else:
            latents = stored_latents
        source.pop("latents", None)
        if network.latents is not None:
            source["latents"] = latents
    load_network(network, source)
    if critic and state["critic"] is not None:
        _load_critic(critic, state["critic"]["model"], latent_map)


@torch.no_grad()
def load_critic_only(network: Network, critic: Critic, state: StateDict) -> None:
    """Load a checkpoint's `critic`. If the latents' shapes differ, it gives the leader's values."""
    latents = _get_latents(network.state_dict()).clone()
    stored_latents = _get_latents(state["model"]).to(latents.device)
    latent_map = None
    if latents.shape != stored_latents.shape:
        latent_map = _fit_latents(stored_latents[-1:], latents)
    _load_critic(critic, state["critic"]["model"], latent_map)


def has_same_shapes(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """Return whether two state dictionaries have the same keys and shapes."""
    return first.keys() == second.keys() and all(
        tensor.shape == second[key].shape for key, tensor in first.items()
    )


def _load_critic(
    critic: Critic, state: Mapping[str, Tensor], latent_map: _LatentMap | None
) -> None:
    if latent_map:
        names = [f"layers.{name}" for name in _probe_input_weights(critic.layers)]
        state = _map_input_weights(_copy_to_device(state, critic), names, latent_map)
    load_network(critic, state)


def _copy_to_device(state: Mapping[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    device = next(module.parameters()).device
    return {key: tensor.to(device) for key, tensor in state.items()}


def _get_latents(state: Mapping[str, Tensor]) -> Tensor:
    """Return the latents [policies, latent_size], whose size is 0 for a single policy."""
    return state.get("latents", state["log_std"][:, :0])


def _select_policies(stored_latents: Tensor, latents: Tensor, policy: int | None) -> list[int]:
    """Return the ID of the stored policy that each row of `latents` starts as."""
    policy_count, latent_size = latents.shape
    required_size = min(policy_count - 1, stored_latents.shape[1])
    if len(stored_latents) == policy_count and latent_size >= required_size:
        return list(range(policy_count))
    return [len(stored_latents) - 1 if policy is None else policy] * policy_count


def _fit_latents(stored_latents: Tensor, latents: Tensor) -> _LatentMap:
    """Return the map from the rows of `latents` to those of `stored_latents`.

    The first columns of `latents` are overwritten with coordinates in the affine span of
    `stored_latents`. If all stored rows are equal, the span is a point and no column changes.
    """
    offset = stored_latents[-1]
    basis = latents.new_zeros(len(offset), latents.shape[1])
    differences = (stored_latents - offset).double()
    if differences.any():
        rank = min(len(differences) - 1, len(offset))
        directions = torch.linalg.svd(differences).Vh[:rank].t()
        basis[:, :rank] = directions
        latents[:, :rank] = differences @ directions
    return _LatentMap(offset, basis)


def _map_input_weights(
    state: Mapping[str, Tensor], weight_names: Iterable[str], latent_map: _LatentMap
) -> dict[str, Tensor]:
    """Convert the named weights, whose last columns multiply the latent, and their biases."""
    converted = dict(state)
    offset, basis = (tensor.double() for tensor in latent_map)  # Unlike fp32, it is never TF32.
    for weight_name in weight_names:
        bias_name = "bias".join(weight_name.rsplit("weight", 1))
        weight = state.get(weight_name)
        # `load_network` reports a layer that is missing or too narrow.
        if weight is not None and bias_name in state and weight.shape[-1] >= len(offset):
            sizes = [weight.shape[-1] - len(offset), len(offset)]
            input_weight, latent_weight = weight.double().split(sizes, -1)
            converted[weight_name] = torch.cat((input_weight, latent_weight @ basis), -1).float()
            converted[bias_name] = (state[bias_name] + latent_weight @ offset).float()
    return converted


def _find_input_weights(network: Network) -> list[str]:
    if isinstance(network, RlGamesActorCritic):
        return [f"layers.{name}" for name in _probe_input_weights(network.layers)]
    return network.get_input_weight_names()


def _probe_input_weights(layers: RlGamesLayers) -> list[str]:
    """Return the names of the weights that multiply the input of an arbitrary rl-games network.

    They are those that grow with the input. Folding one latent into their biases checks that the
    network uses its latents in no other way.
    """
    with torch.random.fork_rng(devices=[]):
        narrow, wide = (layers.build_resized(extra_input_count) for extra_input_count in (0, 1))
        for parameter in wide.parameters():  # A constant initializer could hide a difference.
            parameter.add_(0.1 * torch.randn_like(parameter))
        inputs = torch.randn(2, 4, layers.num_inputs)
    narrow_state = narrow.state_dict()
    wide_state = wide.state_dict()
    names = [key for key, tensor in narrow_state.items() if tensor.shape != wide_state[key].shape]

    latent = torch.full((1, 1), 2.0)
    folded_state = _map_input_weights(wide_state, names, _LatentMap(latent[0], latent[:, :0]))
    if has_same_shapes(folded_state, narrow_state):
        narrow.load_state_dict(folded_state)
        arguments = (torch.zeros(4, layers.state_width), torch.zeros(2, 4, dtype=torch.bool))
        outputs, _ = narrow(inputs, latent[:, :0], *arguments)
        expected, _ = wide(inputs, latent, *arguments)
        if all((a - b).norm() <= 1e-3 * (1 + b.norm()) for a, b in zip(outputs, expected)):
            return names
    raise UserError(
        "params.network: num_policies and latent_size must equal the checkpoint's, because this "
        "network's input does not go directly to linear or recurrent layers that have a bias."
    )
