"""Networks that rl-games builds, for architectures that `ActorCritic` does not support."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from typing import Any, Mapping, Tuple

import torch
from rl_games.algos_torch.model_builder import NetworkBuilder
from torch import Tensor, nn

from ensemble_rl.errors import UserError
from ensemble_rl.models.base import Network, Prediction
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.models.normalization import normalize_inputs


class RlGamesLayers(nn.Module):
    """Runs an rl-games network on sequences, with its recurrent states as one [B, state_width]."""

    def __init__(self, section: Mapping[str, Any], num_inputs: int, num_actions: int) -> None:
        super().__init__()
        self.num_inputs = num_inputs
        self._section = section
        self._num_actions = num_actions
        sizes = {"actions_num": num_actions, "input_shape": (num_inputs,), "num_seqs": 1}
        try:
            with redirect_stdout(io.StringIO()):
                self.network = NetworkBuilder().load(section).build("a2c", value_size=1, **sizes)
        except (KeyError, ValueError, TypeError) as error:
            raise UserError(
                f"rl-games cannot build the network section {dict(section)}: {error!r}"
            ) from None
        # The update must evaluate the same function as the rollout, so batch statistics are off.
        self.network.eval()
        # Each default state is [layers, 1, units].
        default_states = self.network.get_default_rnn_state() or ()
        self._state_shapes = [state.shape[::2] for state in default_states]
        self._state_widths = [shape.numel() for shape in self._state_shapes]
        self.state_width = sum(self._state_widths)

    def forward(
        self, inputs: Tensor, latents: Tensor, state: Tensor, resets: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Return each output [T, B, size] of the network, and the final state [B, state_width].

        The network receives `inputs` [T, B, D] concatenated with `latents` [B, latent_size].
        """
        batch_shape = inputs.shape[:2]
        inputs = torch.cat((inputs, latents.expand(*batch_shape, -1)), 2)
        if not self.state_width:
            *outputs, _ = self.network({"obs": inputs.flatten(0, 1)})
            return [output.unflatten(0, batch_shape) for output in outputs], state
        for module in self.network.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has a backward pass only in training mode.
                module.train(torch.is_grad_enabled())
        # The loop applies the resets, because the implementation in rl-games synchronizes with the
        # host and misses resets in a batch of one sequence.
        step_outputs = []
        for step_inputs, step_resets in zip(inputs, resets):
            rnn_states = self._split_state(state * ~step_resets[:, None])
            *outputs, rnn_states = self.network(
                {"obs": step_inputs, "rnn_states": rnn_states, "seq_length": 1}
            )
            state = torch.cat([tensor.transpose(0, 1).flatten(1) for tensor in rnn_states], 1)
            step_outputs.append(outputs)
        return [torch.stack(output) for output in zip(*step_outputs)], state

    def build_resized(self, extra_input_count: int) -> RlGamesLayers:
        """Build this architecture with more inputs and new weights, on the CPU."""
        return RlGamesLayers(self._section, self.num_inputs + extra_input_count, self._num_actions)

    def _split_state(self, state: Tensor) -> list[Tensor]:
        """Convert `state` [B, state_width] to the tensors [layers, B, units] of rl-games."""
        return [
            columns.unflatten(1, shape).transpose(0, 1).contiguous()
            for columns, shape in zip(state.split(self._state_widths, 1), self._state_shapes)
        ]


class RlGamesActorCritic(Network[Tuple[()]]):
    """An fp32 rl-games network whose input is [normalized observation, policy latent].

    `LstmState.cell` holds the whole recurrent state, and `LstmState.hidden` has width 0.
    """

    latents: nn.Parameter

    def __init__(
        self,
        section: Mapping[str, Any],
        latent_size: int,
        num_observations: int,
        num_actions: int,
        num_policies: int,
        normalize_observations: bool,
    ) -> None:
        super().__init__(num_observations, num_policies, torch.float32, normalize_observations)
        latent_size = latent_size if num_policies > 1 else 0
        self.latents = nn.Parameter(torch.randn(num_policies, latent_size))
        self.layers = RlGamesLayers(section, num_observations + latent_size, num_actions)
        self.log_std = nn.Parameter(self._compute_initial_log_std().repeat(num_policies, 1))

    def create_initial_state(self, *batch_shape: int) -> LstmState:
        hidden = self.log_std.new_zeros(*batch_shape, 0)
        cell = self.log_std.new_zeros(*batch_shape, self.layers.state_width)
        return LstmState(hidden, cell)

    def prepare_weights(self) -> tuple[()]:
        return ()

    def forward(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: tuple[()] | None = None,
    ) -> Prediction:
        inputs = normalize_inputs(observations, self.get_input_scaling())
        (mean, _, value), cell = self.layers(inputs, self.latents[policy], state.cell, resets)
        return Prediction(mean, self.log_std[policy], value[..., 0], state._replace(cell=cell))

    @torch.no_grad()
    def _compute_initial_log_std(self) -> Tensor:
        """Return the network's log standard deviation [actions], which must be constant."""
        inputs = torch.randn(1, 2, self.num_observations)
        state = torch.zeros(2, self.layers.state_width)
        resets = torch.zeros(1, 2, dtype=torch.bool)
        (_, log_std, _), _ = self.layers(inputs, self.latents[[0, 0]], state, resets)
        if not torch.equal(log_std[0, 0], log_std[0, 1]):
            raise UserError(
                "params.network: a sigma that depends on the observation (fixed_sigma: False) is "
                "not supported."
            )
        if self.layers.network.get_aux_loss():
            raise UserError("params.network: a network with an auxiliary loss is not supported.")
        return log_std[0, 0]
