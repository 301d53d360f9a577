"""Minibatch Adam for K stacked networks, each with its own shuffle, clipping and early stopping.

With small networks, call overhead dominates a step. So the whole step is traced: gathering, both
passes, clipping and Adam. If a step has several chunks or ranks, each chunk is traced instead.
"""

from __future__ import annotations

from typing import Any, Callable, Dict, NamedTuple, Tuple

import torch
from torch import Tensor

from ensemble_rl.algorithms.capo.tracing import TracedFunction
from ensemble_rl.algorithms.optimization import SKIPPED_STEPS_TAG
from ensemble_rl.config.capo_settings import CAPOSettings
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.utils import distributed

_BETAS = (0.9, 0.999)

StackedLossFunction = Callable[[Tensor, Tensor, Any], Tuple[Tensor, Dict[str, Tensor]]]
"""Maps parameters [K, P], rows [K, B] and data to losses [K, B], and metrics [K, B] by tag."""


class AdamState(NamedTuple):
    """The parameters of K networks, with their optimizer state."""

    parameters: Tensor  # [K, P]
    first_moment: Tensor  # [K, P]
    second_moment: Tensor  # [K, P]
    steps: Tensor  # [K, 1]

    @classmethod
    def create(cls, parameters: Tensor) -> AdamState:
        """Return the state before the first step."""
        steps = parameters.new_zeros(len(parameters), 1)
        return cls(parameters, torch.zeros_like(parameters), torch.zeros_like(parameters), steps)

    def map(self, function: Callable[[Tensor], Tensor]) -> AdamState:
        return AdamState(*map(function, self))


def shuffle_rows(
    network_count: int, row_count: int, minibatch_size: int, device: torch.device
) -> Tensor:
    """Return row indices [minibatches, K, B]. If the rows do not divide evenly, -1 is padding."""
    orders = torch.stack([torch.randperm(row_count, device=device) for _ in range(network_count)])
    return _split_interleaved(orders, max(1, row_count // minibatch_size), padding=-1)


def _split_interleaved(values: Tensor, count: int, padding: int = 0) -> Tensor:
    """Convert [..., K, R] to [..., count, K, R / count]."""
    padded = torch.nn.functional.pad(values, (0, -values.shape[-1] % count), value=padding)
    return padded.unflatten(-1, (-1, count)).movedim(-1, -3).contiguous()


class StackedAdam:
    def __init__(
        self,
        loss_function: StackedLossFunction,
        settings: CAPOSettings,
        weight_decay: float,
        compiled: bool,
    ) -> None:
        self._loss_function = loss_function
        self._settings = settings
        self._weight_decay = weight_decay
        self._metric_tags: list[str] = []  # Set when the loss function is traced.
        self._traced_step = TracedFunction(self._take_step, compiled)
        self._traced_gradient = TracedFunction(self._compute_gradient, compiled)

    @torch.no_grad()
    def run_epoch(
        self, state: AdamState, sample_weight: Tensor, learning_rates: Tensor, data: Any
    ) -> dict[str, Tensor]:
        """Update `state` in place, and return each metric's mean [K] over the epoch.

        Args:
            sample_weight: [R], 0 for a sample that is not trained on.
            learning_rates: [K, 1]. A negative rate leaves that network unchanged.
            data: the loss function's last argument, as nested tuples of tensors.
        """
        network_count = len(state.parameters)
        minibatch_size = self._settings.effective_minibatch_size
        rows = shuffle_rows(network_count, len(sample_weight), minibatch_size, sample_weight.device)
        is_valid = (sample_weight[rows] > 0) & (rows >= 0)
        weights = is_valid / distributed.all_reduce_sum(is_valid.sum(2, keepdim=True)).clamp(min=1)
        chunk_count = len(split_into_chunks(rows.shape[2], network_count, rows.device))
        if chunk_count == distributed.get_world_size() == 1:
            results = self._traced_step.map((rows, weights), state, learning_rates, data)
            step_metrics = [metrics for (metrics,) in results]
        else:
            minibatches = zip(
                _split_interleaved(rows, chunk_count), _split_interleaved(weights, chunk_count)
            )
            step_metrics = [
                self._take_chunked_step(chunks, state, learning_rates, data)
                for chunks in minibatches
            ]
        means = torch.stack(step_metrics).mean(0)
        return dict(zip([*self._metric_tags, SKIPPED_STEPS_TAG], means))

    def _take_step(
        self, rows: Tensor, weights: Tensor, state: AdamState, learning_rates: Tensor, data: Any
    ) -> tuple[Tensor]:
        gradient, metrics = self._compute_gradient(rows, weights, state.parameters, data)
        return (self._apply_gradient(gradient, metrics, state, learning_rates),)

    def _take_chunked_step(
        self, chunks: tuple[Tensor, Tensor], state: AdamState, learning_rates: Tensor, data: Any
    ) -> Tensor:
        """Take one step from the rows and the weights [chunks, K, b] of a minibatch."""
        results = self._traced_gradient.map(chunks, state.parameters, data)
        gradient, metrics = next(results)
        for chunk_gradient, chunk_metrics in results:
            gradient += chunk_gradient
            metrics += chunk_metrics
        distributed.all_reduce_sum_in_place([gradient, metrics])
        return self._apply_gradient(gradient, metrics, state, learning_rates)

    def _compute_gradient(
        self, rows: Tensor, weights: Tensor, parameters: Tensor, data: Any
    ) -> tuple[Tensor, Tensor]:
        """Return the gradient [K, P], and the weighted sums [m, K] of the m metrics."""

        def compute_loss(parameters: Tensor) -> tuple[Tensor, Tensor]:
            losses, metrics = self._loss_function(parameters, rows, data)
            self._metric_tags = list(metrics)
            stacked = torch.stack(list(metrics.values())).detach()
            # The networks share no parameter, so the gradient of the sum is each one's own.
            return (losses * weights).sum(), (stacked * weights).sum(2)

        return torch.func.grad(compute_loss, has_aux=True)(parameters)

    def _apply_gradient(
        self, gradient: Tensor, metrics: Tensor, state: AdamState, learning_rates: Tensor
    ) -> Tensor:
        """Clip the gradient and take an Adam step. Appends the skipped-step flag to `metrics`."""
        parameters, first_moment, second_moment, steps = state
        max_grad_norm = self._settings.max_grad_norm
        norm = gradient.square().sum(1, keepdim=True).sqrt()
        is_finite = norm.isfinite()
        if max_grad_norm is not None:
            gradient = gradient * (max_grad_norm / (norm + 1e-6)).clamp(max=1)
        gradient = torch.where(is_finite, gradient, 0)
        if self._weight_decay:
            gradient = gradient + self._weight_decay * parameters

        is_active = ((learning_rates >= 0) & is_finite).float()
        steps += is_active
        first_moment += (1 - _BETAS[0]) * is_active * (gradient - first_moment)
        second_moment += (1 - _BETAS[1]) * is_active * (gradient * gradient - second_moment)
        first_correction, second_correction = (1 - beta ** steps.clamp(min=1) for beta in _BETAS)
        step_size = learning_rates * is_active / first_correction
        denominator = (second_moment / second_correction).sqrt() + self._settings.adam_epsilon
        parameters -= step_size * first_moment / denominator
        return torch.cat((metrics, (~is_finite).t()))
