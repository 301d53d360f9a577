"""The interface between the agents and every actor-critic network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ensemble_rl.errors import UserError
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.models.normalization import Normalizer, Scaling

WeightsT = TypeVar("WeightsT")


class Prediction(NamedTuple):
    """The outputs of a network for B sequences of T steps."""

    mean: Tensor
    """[T, B, actions]: the mean of the action distribution."""
    log_std: Tensor
    """[B, actions]: the log standard deviation of each sequence's policy."""
    value: Tensor
    """[T, B]: the value estimate, normalized by `Network.value_mean_std`."""
    state: LstmState
    """The recurrent state after the last step."""


class Network(nn.Module, ABC, Generic[WeightsT]):
    """Gaussian policies and their value functions, selected by an integer policy ID.

    The type parameter is the result of `prepare_weights`.
    """

    log_std: nn.Parameter
    """[policies, actions]: log standard deviations, which do not depend on the observation."""
    latents: nn.Parameter | None
    """[policies, latent_size]: the policy embeddings. None or empty for a single policy."""

    def __init__(
        self,
        num_observations: int,
        num_policies: int,
        dtype: torch.dtype,
        normalize_observations: bool,
    ) -> None:
        super().__init__()
        self.num_observations = num_observations
        self.num_policies = num_policies
        self.dtype = dtype
        """The dtype of the hidden layers' matmuls. Parameters and outputs are always fp32."""
        # rl-games accesses the two normalizers by these names.
        self.running_mean_std = Normalizer(num_observations) if normalize_observations else None
        self.value_mean_std = Normalizer()
        self.population_log_std: Tensor | None = None
        """[members, actions]: in a population, the tensor of which `log_std` is one row."""

    @abstractmethod
    def prepare_weights(self) -> WeightsT:
        """Convert the parameters to the layout and dtype that `forward` uses.

        The result is valid until the parameters or the input statistics change.
        """

    @abstractmethod
    def forward(
        self,
        observations: Tensor,
        policy: Tensor,
        state: LstmState,
        resets: Tensor,
        weights: WeightsT | None = None,
    ) -> Prediction:
        """Run B sequences of T steps.

        Args:
            observations: [T, B, observations], not normalized.
            policy: [B], the policy ID of each sequence, or [1] to broadcast.
            state: The recurrent state before the first step.
            resets: [T, B], set where a step is the first of an episode, or [T, 1] to broadcast.
            weights: The result of `prepare_weights`, to share it between calls.
        """

    if TYPE_CHECKING:
        # `nn.Module.__call__` is annotated to accept and return anything.
        def __call__(
            self,
            observations: Tensor,
            policy: Tensor,
            state: LstmState,
            resets: Tensor,
            weights: WeightsT | None = None,
        ) -> Prediction: ...

    @property
    def leader(self) -> int:
        """The leader's policy ID, which is always the last."""
        return self.num_policies - 1

    @property
    def a2c_network(self) -> SimpleNamespace:
        """The attribute through which rl-games' Runner applies its `sigma` argument."""
        sigma = self.log_std if self.population_log_std is None else self.population_log_std
        return SimpleNamespace(sigma=sigma, fixed_sigma=True)

    def is_rnn(self) -> bool:
        return bool(self.create_initial_state(1).cell.numel())

    def get_input_weight_names(self) -> list[str]:
        """Return the `state_dict` keys of the weights that multiply [observation, latent]."""
        raise UserError(
            f"num_policies and latent_size must equal the checkpoint's for {type(self).__name__}."
        )

    def create_initial_state(self, *batch_shape: int) -> LstmState:
        """Return a zero state [*batch_shape, width]. A feedforward network has width 0."""
        return LstmState(*self.log_std.new_zeros(2, *batch_shape, 0))

    def get_input_scaling(self) -> Scaling | None:
        """Return the statistics for `normalize_inputs`, or None if inputs are not normalized."""
        return self.running_mean_std.get_scaling() if self.running_mean_std else None

    def update_input_statistics(self, rows: Tensor, valid: Tensor) -> None:
        """Add the `rows` [R, observations] where `valid` [R] is set to the input statistics."""
        if self.running_mean_std:
            self.running_mean_std.update(rows, valid)
