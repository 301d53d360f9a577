"""Converts the state of a feedforward actor-critic between the three networks that can hold one."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple

import torch
from torch import Tensor

from ensemble_rl.errors import UserError

# The keys that every network names alike.
_COMMON_KEY = re.compile(r"log_std|latents|(running|value)_mean_std\.\w+")
# rl-games' own log standard deviation, which `log_std` replaces.
_UNUSED_KEY = "layers.network.sigma"


class _Layout(NamedTuple):
    """The names of the linear layers from the input to each output. Shared layers are in both."""

    actor: list[str]
    critic: list[str]

    @property
    def has_shared_hidden_layers(self) -> bool:
        return self.actor[:-1] == self.critic[:-1]

    @property
    def has_shared_head(self) -> bool:
        """Whether the value is the last output of the actor's head."""
        return self.actor[-1] == self.critic[-1]


def convert_mlp_layout(
    source: Mapping[str, Tensor], target: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the state dictionary `source` with the layer names of `target`.

    The action means are preserved. So are the values, unless `source` has a separate critic and
    `target` has none: then the value head is zero, and predicts the mean of the value statistics.
    """
    source_layout = _find_layout(source)
    target_layout = _find_layout(target)
    if source_layout is None or target_layout is None:
        has_stacked_network = "actor_layers.0.weight" in {**source, **target}
        if has_stacked_network:
            raise UserError(
                "CAPO and its baselines exchange weights only with a plain MLP. The "
                f"{'network' if source_layout else 'checkpoint'} has other layers, such as those "
                "of params.network.rnn."
            )
        return dict(source)
    if source_layout == target_layout or len(source_layout.actor) != len(target_layout.actor):
        return dict(source)

    converted = {key: tensor for key, tensor in source.items() if _COMMON_KEY.fullmatch(key)}
    if _UNUSED_KEY in target:
        converted[_UNUSED_KEY] = target[_UNUSED_KEY]
    for suffix in (".weight", ".bias"):
        actor, critic = ([source[name + suffix] for name in names] for names in source_layout)
        if source_layout.has_shared_head:
            actor[-1], critic[-1] = actor[-1][:-1], critic[-1][-1:]
        if target_layout.has_shared_hidden_layers and not source_layout.has_shared_hidden_layers:
            critic = [*actor[:-1], torch.zeros_like(critic[-1])]
        if target_layout.has_shared_head:
            actor[-1] = critic[-1] = torch.cat((actor[-1], critic[-1]))
        for names, tensors in zip(target_layout, (actor, critic)):
            converted.update({name + suffix: tensor for name, tensor in zip(names, tensors)})
    return converted


def _find_layout(state: Mapping[str, Tensor]) -> _Layout | None:
    """Return the layout of `state`, or None if it has parameters that a plain MLP does not."""

    def list_layers(prefix: str) -> list[str]:
        matches = (re.fullmatch(rf"({re.escape(prefix)}\.\d+)\.weight", key) for key in state)
        return [match[1] for match in matches if match]

    if "actor_layers.0.weight" in state:  # StackedActorCritic
        actor = list_layers("actor_layers")
        layout = _Layout(actor, list_layers("critic_layers") or actor)
    elif "mean_head.weight" in state:  # ActorCritic
        hidden = list_layers("layers")
        layout = _Layout([*hidden, "mean_head"], [*hidden, "value_head"])
    else:  # RlGamesActorCritic
        hidden = list_layers("layers.network.actor_mlp")
        critic_hidden = list_layers("layers.network.critic_mlp") or hidden
        layout = _Layout([*hidden, "layers.network.mu"], [*critic_hidden, "layers.network.value"])

    names = {*layout.actor, *layout.critic}
    expected_ranks = {f"{name}.weight": 2 for name in names}
    expected_ranks.update({f"{name}.bias": 1 for name in names})
    ranks = {
        key: tensor.dim()
        for key, tensor in state.items()
        if not _COMMON_KEY.fullmatch(key) and key != _UNUSED_KEY
    }
    return layout if ranks == expected_ranks else None
