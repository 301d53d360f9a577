"""CAPO's network, whose MLPs can run as K copies with separate parameters in one batched matmul."""

from __future__ import annotations

from typing import Callable, Iterable, List, NamedTuple, Sequence, Tuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.models import mlp
from ensemble_rl.models.base import Network, Prediction
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.models.normalization import Scaling, normalize_inputs
from ensemble_rl.utils.compilation import is_exporting

StackedLayers = List[Tuple[Tensor, Tensor]]
"""The weights [K, outputs, inputs] and the biases [K, outputs, 1] of each layer."""


class StackedWeights(NamedTuple):
    """A copy of the parameters as stacks with K = 1, for `StackedActorCritic.forward`."""

    actor: StackedLayers
    critic: StackedLayers | None
    scaling: Scaling | None


class StackedMlp:
    """Runs K copies of an MLP whose P parameters are the rows of one matrix [K, P].

    A row holds the weight and the bias of each layer, followed by `extra_parameters`.
    """

    def __init__(
        self,
        layers: nn.ModuleList,
        extra_parameters: Sequence[nn.Parameter],
        activation: mlp.Activation,
        dtype: torch.dtype,
    ) -> None:
        self.activation = activation
        self._layers = layers
        self._extra_parameters = extra_parameters
        self._dtype = dtype
        self._shapes = [tuple(parameter.shape) for parameter in self._get_parameters()]
        self._sizes = [parameter.numel() for parameter in self._get_parameters()]

    @torch.no_grad()
    def get_flat_parameters(self) -> Tensor:
        """Return a copy [1, P] of the module's parameters."""
        return torch.cat([parameter.flatten() for parameter in self._get_parameters()])[None]

    @torch.no_grad()
    def set_flat_parameters(self, row: Tensor) -> None:
        """Copy `row` [1, P] into the module's parameters."""
        for parameter, values in zip(self._get_parameters(), row[0].split(self._sizes)):
            parameter.copy_(values.view(parameter.shape))

    def unpack_parameters(self, rows: Tensor) -> tuple[StackedLayers, list[Tensor]]:
        """Split `rows` [K, P] into the layers and the extra parameters [K, ...].

        The hidden layers are cast to the dtype of the matmuls, and the head stays in fp32.
        """
        tensors = [
            columns.unflatten(1, shape)
            for columns, shape in zip(rows.split(self._sizes, 1), self._shapes)
        ]
        layers_end = 2 * len(self._layers)
        *hidden_layers, head = zip(tensors[0:layers_end:2], tensors[1:layers_end:2])
        layers = [(weight.to(self._dtype), bias.to(self._dtype)) for weight, bias in hidden_layers]
        return [*layers, head], tensors[layers_end:]

    def run_layers(self, layers: StackedLayers, inputs: Tensor) -> Tensor:
        """Map `inputs` [K, B, inputs] to [K, B, outputs], with no activation after the head."""
        if is_exporting():
            # onnxruntime prepacks the weight and fuses the activation only for a 2D `linear`.
            (features,) = inputs
            return self._run_layers(layers, features, _apply_single_layer)[None]
        # The features are [K, size, B], because a matmul with one column per action is slow.
        return self._run_layers(layers, inputs.mT, _apply_stacked_layer).mT

    def _run_layers(
        self,
        layers: StackedLayers,
        features: Tensor,
        apply_layer: Callable[[Tensor, Tensor, Tensor], Tensor],
    ) -> Tensor:
        features = features.to(self._dtype)
        for weight, bias in layers[:-1]:
            features = self.activation(apply_layer(features, weight, bias))
        weight, bias = layers[-1]
        return apply_layer(features.to(weight.dtype), weight, bias)

    def _get_parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = []
        for layer in cast("Iterable[nn.Linear]", self._layers):
            parameters += (layer.weight, layer.bias[:, None])
        return [*parameters, *self._extra_parameters]


def _apply_stacked_layer(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Map `features` [K, inputs, B] to [K, outputs, B]."""
    return torch.bmm(weight, features).add_(bias)


def _apply_single_layer(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Map `features` [B, inputs] to [B, outputs] with a stack of K = 1."""
    return functional.linear(features, weight.squeeze(0), bias.flatten())


class StackedActorCritic(Network[StackedWeights]):
    """A single feedforward policy.

    With `separate`, the critic is a second MLP. Otherwise the value is the actor's last output.
    `forward` gives the parameters no gradient: training differentiates `StackedMlp.run` instead.
    """

    latents = None

    def __init__(
        self,
        settings: NetworkSettings,
        num_observations: int,
        num_actions: int,
        dtype: torch.dtype,
        normalize_observations: bool,
    ) -> None:
        super().__init__(num_observations, 1, dtype, normalize_observations)
        self.log_std = nn.Parameter(torch.full((1, num_actions), settings.initial_log_std))
        units = settings.mlp.units
        activation = mlp.ACTIVATIONS[settings.mlp.activation]
        output_size = num_actions if settings.separate else num_actions + 1
        self.actor_layers = mlp.build_layers(num_observations, [*units, output_size])
        self.actor = StackedMlp(self.actor_layers, [self.log_std], activation, dtype)
        self.critic: StackedMlp | None = None
        if settings.separate:
            self.critic_layers = mlp.build_layers(num_observations, [*units, 1])
            self.critic = StackedMlp(self.critic_layers, [], activation, dtype)
        if settings.orthogonal_init:
            _initialize_orthogonal(self.actor_layers, head_gain=0.01)
            if settings.separate:
                _initialize_orthogonal(self.critic_layers, head_gain=1.0)

    def get_mean_weights(self) -> Tensor:
        """Return the weight [actions, features] that `mu_init` initializes."""
        return cast(nn.Linear, self.actor_layers[-1]).weight[: self.log_std.shape[1]]

    def scale_initial_values(self, reward_scale: float) -> None:
        """Shrink a new separate critic's outputs, which are of order 1, along with the rewards.

        Otherwise they dominate the bootstrapped targets, and the policy maximizes that noise.
        """
        if self.critic:
            cast(nn.Linear, self.critic_layers[-1]).weight.detach().mul_(min(1.0, reward_scale))

    def get_input_weight_names(self) -> list[str]:
        return ["actor_layers.0.weight", *(["critic_layers.0.weight"] if self.critic else [])]

    def prepare_weights(self) -> StackedWeights:
        actor_layers, _ = self.actor.unpack_parameters(self.actor.get_flat_parameters())
        critic_layers = None
        if self.critic:
            critic_layers, _ = self.critic.unpack_parameters(self.critic.get_flat_parameters())
        return StackedWeights(actor_layers, critic_layers, self.get_input_scaling())

    def forward(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: StackedWeights | None = None,
    ) -> Prediction:
        weights = weights or self.prepare_weights()
        batch_shape = observations.shape[:2]
        inputs = normalize_inputs(observations, weights.scaling).flatten(0, 1)[None]
        outputs = self.actor.run_layers(weights.actor, inputs).reshape(*batch_shape, -1)
        mean = outputs[..., : self.log_std.shape[1]]
        if self.critic and weights.critic:
            value = self.critic.run_layers(weights.critic, inputs).view(batch_shape)
        else:
            value = outputs[..., -1]
        return Prediction(mean, self.log_std.index_select(0, policy), value, state)


def _initialize_orthogonal(layers: nn.ModuleList, head_gain: float) -> None:
    *hidden_layers, head = cast("Iterable[nn.Linear]", layers)
    for layer in hidden_layers:
        nn.init.orthogonal_(layer.weight, 2**0.5)
    nn.init.orthogonal_(head.weight, head_gain)
