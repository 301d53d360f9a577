"""One actor-critic for the whole ensemble, conditioned on an integer policy ID."""

from __future__ import annotations

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemble_rl.config.network_settings import NetworkSettings
from ensemble_rl.models import mlp
from ensemble_rl.models.base import Network, Prediction
from ensemble_rl.models.lstm import LstmState, LstmWeights, prepare_lstm_weights, unroll_lstm
from ensemble_rl.models.matmul import linear
from ensemble_rl.models.normalization import Scaling, normalize_inputs

# Tensor cores and AMX are fastest when a matmul's inner dimension is a multiple of this.
_ALIGNMENT = 16


class ActorCriticWeights(NamedTuple):
    """The parameters in the layout and dtype that `ActorCritic.forward` uses."""

    lstm: LstmWeights | None
    layers: mlp.LayerWeights
    heads: tuple[Tensor, Tensor]
    """The weight [actions + 1, features] and the bias of the mean head and the value head."""
    scaling: Scaling | None


class ActorCritic(Network[ActorCriticWeights]):
    """[normalized observation, policy latent] -> LSTM -> LayerNorm -> MLP -> mean and value.

    The LSTM and the LayerNorm are optional. With `rnn.before_mlp=False`, they follow the MLP.
    """

    policy_codes: Tensor
    """[policies, width]: one-hot rows, padded so that the first layer's input is aligned."""

    def __init__(
        self,
        settings: NetworkSettings,
        num_observations: int,
        num_actions: int,
        num_policies: int,
        dtype: torch.dtype = torch.float32,
        normalize_observations: bool = True,
        compiled: bool = False,
    ) -> None:
        super().__init__(num_observations, num_policies, dtype, normalize_observations)
        self.compiled = compiled
        self.lstm_units = settings.lstm_units
        self.activation = mlp.ACTIVATIONS[settings.mlp.activation]

        latent_size = settings.latent_size if num_policies > 1 else 0
        self.latents = nn.Parameter(torch.randn(num_policies, latent_size)) if latent_size else None
        self.log_std = nn.Parameter(
            torch.full((num_policies, num_actions), settings.initial_log_std)
        )

        input_size = num_observations + latent_size
        units = settings.mlp.units
        self.lstm: nn.LSTMCell | None = None
        self.layer_norm: nn.LayerNorm | None = None
        self.lstm_comes_first = False
        if settings.rnn and self.lstm_units:
            self.lstm_comes_first = settings.rnn.before_mlp
            lstm_input_size = input_size if self.lstm_comes_first else units[-1]
            # The module only stores the parameters. `unroll_lstm` does the computation.
            self.lstm = nn.LSTMCell(lstm_input_size, self.lstm_units)
            self.layer_norm = nn.LayerNorm(self.lstm_units) if settings.rnn.layer_norm else None
        mlp_input_size = self.lstm_units if self.lstm_comes_first else input_size
        self.layers = mlp.build_layers(mlp_input_size, units)
        feature_size = self.lstm_units if self.lstm and not self.lstm_comes_first else units[-1]
        self.mean_head = mlp.build_linear(feature_size, num_actions)
        self.value_head = mlp.build_linear(feature_size, 1)

        code_width = num_policies + -(num_observations + num_policies) % _ALIGNMENT
        self.register_buffer(
            "policy_codes", torch.eye(num_policies, code_width, dtype=dtype), persistent=False
        )

    def get_mean_weights(self) -> Tensor:
        """Return the weight [actions, features] that `mu_init` initializes."""
        return self.mean_head.weight

    def get_input_weight_names(self) -> list[str]:
        return ["lstm.weight_ih" if self.lstm_comes_first else "layers.0.weight"]

    def create_initial_state(self, *batch_shape: int) -> LstmState:
        cell = self.log_std.new_zeros(*batch_shape, self.lstm_units)
        return LstmState(torch.zeros_like(cell, dtype=self.dtype), cell)

    def prepare_weights(self) -> ActorCriticWeights:
        layers = mlp.cast_layers(self.layers, self.dtype)
        lstm = self._prepare_lstm_weights(self.lstm) if self.lstm else None
        if not self.lstm_comes_first:
            first_layer = cast(nn.Linear, self.layers[0])
            weight = self._fold_latents(first_layer.weight, first_layer.bias)
            layers[0] = (weight.to(self.dtype), None)
        heads = (
            torch.cat((self.mean_head.weight, self.value_head.weight)),
            torch.cat((self.mean_head.bias, self.value_head.bias)),
        )
        return ActorCriticWeights(lstm, layers, heads, self.get_input_scaling())

    def forward(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: ActorCriticWeights | None = None,
    ) -> Prediction:
        weights = weights or self.prepare_weights()
        step_count, batch_size, _ = observations.shape
        observations = normalize_inputs(observations, weights.scaling)
        codes = self.policy_codes.index_select(0, policy).expand(step_count, batch_size, -1)
        features = torch.cat((observations.to(self.dtype), codes), 2)
        if not self.lstm_comes_first:
            features = self._run_mlp(features, weights)
        if weights.lstm:
            if not self.lstm_comes_first:
                features = functional.pad(features, (0, _ALIGNMENT), value=1)
            features, state = unroll_lstm(weights.lstm, features, state, resets)
        if self.layer_norm:
            features = self._run_layer_norm(features, self.layer_norm)
        if self.lstm_comes_first:
            features = self._run_mlp(features, weights)
        outputs = linear(features.flatten(0, 1).float(), *weights.heads)
        outputs = outputs.view(step_count, batch_size, -1)
        mean, value = outputs.split(outputs.shape[2] - 1, 2)
        return Prediction(mean, self.log_std.index_select(0, policy), value.squeeze(2), state)

    def _prepare_lstm_weights(self, lstm: nn.LSTMCell) -> LstmWeights:
        bias = lstm.bias_ih + lstm.bias_hh
        if self.lstm_comes_first:
            input_weight = self._fold_latents(lstm.weight_ih, bias)
        else:
            # The bias multiplies the first of the columns of ones that `forward` appends.
            bias_columns = functional.pad(bias[:, None], (0, _ALIGNMENT - 1))
            input_weight = torch.cat((lstm.weight_ih, bias_columns), 1)
        return prepare_lstm_weights(input_weight, lstm.weight_hh, self.dtype, self.compiled)

    def _fold_latents(self, weight: Tensor, bias: Tensor) -> Tensor:
        """Convert a layer over [observation, latent] to a weight over [observation, policy code].

        W [x, z_k] + b = W_x x + (W_z z_k + b), and the term in parentheses is one column per
        policy. The latents then train through the weight gradient, so the backward pass needs no
        input gradient.
        """
        offsets = bias[:, None]
        if self.latents is not None:
            offsets = offsets + weight[:, self.num_observations :] @ self.latents.t()
        padding = self.policy_codes.shape[1] - self.num_policies
        observation_weight = weight[:, : self.num_observations]
        return torch.cat((observation_weight, functional.pad(offsets, (0, padding))), 1)

    def _run_mlp(self, features: Tensor, weights: ActorCriticWeights) -> Tensor:
        outputs = mlp.run_layers(features.flatten(0, 1), weights.layers, self.activation)
        return outputs.unflatten(0, features.shape[:2])

    def _run_layer_norm(self, features: Tensor, layer_norm: nn.LayerNorm) -> Tensor:
        weight = layer_norm.weight.to(self.dtype)
        bias = layer_norm.bias.to(self.dtype)
        return functional.layer_norm(features, (self.lstm_units,), weight, bias)
