"""Runs an optimizer step as fused kernels in one CUDA graph, after checking it against eager."""

from __future__ import annotations

from functools import partial
from typing import Callable, Hashable, NamedTuple, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from ensemble_rl.algorithms.optimization import (
    Differentiator,
    LossFunction,
    MetricAccumulator,
    MetricSums,
    apply_step,
    differentiate_loss,
    step_optimizer,
)
from ensemble_rl.models.chunking import split_into_chunks
from ensemble_rl.rollout.batches import Sequences
from ensemble_rl.utils import compilation, cuda_graphs, distributed
from ensemble_rl.utils.cuda_graphs import WARM_UP_CALLS, CudaGraphs
from ensemble_rl.utils.tracing import compile_static

# Sizes are rounded up to a multiple of this, so that those that differ by one share their kernels.
SIZE_MULTIPLE = 16
# More than this means that a setting keeps changing, and compilation would take most of the time.
_MAX_VARIANTS = 8
# Fused kernels round to bf16 less often than eager ones. A wrong kernel is off by far more.
_RELATIVE_TOLERANCE = 0.05
_ABSOLUTE_TOLERANCE = 0.002  # For a gradient, in units of the whole gradient's norm.

Step = Callable[[Tensor], MetricSums]


class _StepEffect(NamedTuple):
    gradients: list[Tensor]
    """As Adam's first moments received them, after clipping."""
    distance: Tensor
    """The norm of the change in the parameters."""
    metric_means: Tensor


class StaticStep:
    """`step_optimizer` for loss functions whose tensors keep their addresses and shapes.

    The first loss function is used for all later steps with the same shapes and `constants`. Data
    that changes between updates must therefore pass through `store`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        compiles: bool,
        captures: bool,
        size_multiple: int = SIZE_MULTIPLE,
    ) -> None:
        self._size_multiple = size_multiple
        self._optimizer = optimizer
        self._parameters: list[Tensor] = optimizer.param_groups[0]["params"]
        device = self._parameters[0].device
        self._compiles = compiles
        self._graphs = CudaGraphs(device) if captures and cuda_graphs.can_capture(device) else None
        self.is_enabled = compiles or self._graphs is not None
        self._buffers: dict[Hashable, list[Tensor]] = {}
        self._differentiators: dict[Hashable, Differentiator] = {}
        self._steps: dict[Hashable, Step] = {}
        self._captured_state: object = None

    def store(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Copy `tensors` into persistent buffers, of which there is one set for each layout."""
        if not self.is_enabled:
            return tensors
        layout = compilation.get_layout(tensors)
        if layout not in self._buffers:
            self._buffers[layout] = [torch.empty_like(tensor) for tensor in tensors]
        return [buffer.copy_(tensor) for buffer, tensor in zip(self._buffers[layout], tensors)]

    def store_sequences(self, sequences: Sequences) -> Sequences:
        if not self.is_enabled:
            return sequences
        return Sequences(*self.store(sequences.pad(self._size_multiple)))

    def run(
        self,
        loss_function: LossFunction,
        indices: Tensor,
        valid: Tensor,
        max_grad_norm: float | None,
        constants: Hashable = (),
    ) -> MetricAccumulator:
        """Take the step of `step_optimizer`. `constants` are the loss's changeable numbers."""
        step_eagerly = partial(
            step_optimizer, self._optimizer, loss_function, indices, valid, max_grad_norm
        )
        if not self.is_enabled:
            return step_eagerly()
        padded_indices = _pad_indices(indices, len(valid), self._size_multiple)
        key = (valid.shape, len(padded_indices), max_grad_norm, constants)
        if self._get_adam_state() is not self._captured_state:  # A checkpoint has replaced it.
            self._steps.clear()
        if key not in self._steps:
            step = self._build_step(key, loss_function, valid, max_grad_norm)
            if not (step and self._check_step(step, padded_indices, step_eagerly)):
                return step_eagerly()
            self._steps[key] = step
            self._captured_state = self._get_adam_state()
        return MetricAccumulator(self._steps[key](padded_indices))

    def _get_adam_state(self) -> object:
        return next(iter(self._optimizer.state.values()), None)

    def _build_step(
        self, key: Hashable, loss_function: LossFunction, valid: Tensor, max_norm: float | None
    ) -> Step | None:
        if key not in self._differentiators:
            if self._compiles and len(self._differentiators) >= _MAX_VARIANTS:
                self._disable(f"the optimizer step has changed {_MAX_VARIANTS} times")
                return None
            function = partial(differentiate_loss, self._parameters, loss_function)
            self._differentiators[key] = compile_static(function) if self._compiles else function
        differentiate = self._differentiators[key]
        graphs = self._graphs
        if graphs and distributed.get_world_size() > 1:  # Collectives stay outside the graph.
            differentiate = graphs.wrap(differentiate)
            graphs = None

        def step(padded_indices: Tensor) -> MetricSums:
            is_real = padded_indices >= 0
            indices = padded_indices.where(is_real, padded_indices[:1])
            mask = valid.index_select(1, indices) & is_real
            return apply_step(self._optimizer, differentiate, indices, mask, max_norm).sums

        return graphs.wrap(step) if graphs else step

    def _check_step(
        self, step: Step, indices: Tensor, step_eagerly: Callable[[], MetricAccumulator]
    ) -> bool:
        """Return whether `step` has the eager step's effect. It leaves the state unchanged."""
        with compilation.disable_compiler():
            expected = self._measure_step(lambda: step_eagerly().sums)
        gradient_norm = torch.stack(torch._foreach_norm(expected.gradients)).norm()
        if not gradient_norm > 0:  # A skipped step proves nothing, so check the next one.
            return False
        for _ in range(WARM_UP_CALLS + 1):  # On other data, which a replay must not retain.
            self._measure_step(partial(step, torch.zeros_like(indices)))
        actual = self._measure_step(partial(step, indices))

        is_equal = all(
            (gradient - reference).norm()
            <= _RELATIVE_TOLERANCE * reference.norm() + _ABSOLUTE_TOLERANCE * gradient_norm
            for gradient, reference in zip(actual.gradients, expected.gradients)
        )
        is_equal &= torch.allclose(actual.distance, expected.distance, _RELATIVE_TOLERANCE)
        is_equal &= torch.allclose(
            actual.metric_means, expected.metric_means, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE
        )
        if any(distributed.all_reduce_any(not is_equal)):
            self._disable("the optimized step does not reproduce the eager gradient")
        if not (self._graphs or compilation.is_compiler_enabled()):  # Compilation has failed.
            self.is_enabled = False
        return self.is_enabled

    def _measure_step(self, step: Callable[[], MetricSums]) -> _StepEffect:
        """Take a step, and undo it in place."""
        state = self._optimizer.state
        parameters = [parameter.detach() for parameter in self._parameters]
        tensors = [
            *parameters,
            *(tensor for buffers in self._buffers.values() for tensor in buffers),
        ]
        saved_tensors = [tensor.clone() for tensor in tensors]
        saved_state = {
            parameter: {name: tensor.clone() for name, tensor in entry.items()}
            for parameter, entry in state.items()
        }
        totals, counts = torch.cat(list(step().values()), 1)

        momentum = self._optimizer.param_groups[0]["betas"][0]
        gradients = []
        for parameter, entry in state.items():
            # Adam creates its state, as zeros, in its first step.
            saved = saved_state.get(parameter) or {name: 0 * entry[name] for name in entry}
            gradients.append(entry["exp_avg"] - momentum * saved["exp_avg"])
            for name, tensor in entry.items():
                tensor.copy_(saved[name])
        changes = torch._foreach_sub(parameters, saved_tensors[: len(parameters)])
        torch._foreach_copy_(tensors, saved_tensors)
        distance = torch.stack(torch._foreach_norm(changes)).norm()
        return _StepEffect(gradients, distance, totals / counts.clamp(min=1))

    def _disable(self, cause: str) -> None:
        self.is_enabled = False
        self._steps.clear()
        compilation.fall_back_to_eager(cause)


def _pad_indices(indices: Tensor, sequence_length: int, size_multiple: int) -> Tensor:
    """Append -1 until the indices split into chunks of one size, a multiple of `size_multiple`."""
    size = len(indices)
    while True:
        chunk_count = len(split_into_chunks(size, sequence_length, indices.device))
        padding = -size % (chunk_count * size_multiple)
        if not padding:
            return torch.nn.functional.pad(indices, (0, size - len(indices)), value=-1)
        size += 1
