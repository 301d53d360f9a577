"""An LSTM layer that zeroes its state where an episode starts, without a host synchronization.

`nn.LSTM` cannot reset inside a sequence, and autograd through a loop would compute one weight
gradient per step. The backward pass here computes it with one matmul for the whole sequence.

The gate order is input, forget, candidate, output. Matmuls run in the weights' dtype, and the gates
and the cell state are fp32. tanh(x) is computed as 2 sigmoid(2x) - 1, which is several times faster
on a CPU and lets one sigmoid call cover all four gates.

Shapes use T steps, B sequences, D inputs and H units.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from ensemble_rl.models import lstm_kernels
from ensemble_rl.models.matmul import matmul
from ensemble_rl.utils.compilation import is_compiler_enabled, is_exporting

_CANDIDATE_INDEX = 2


class LstmState(NamedTuple):
    hidden: Tensor
    """[..., B, H], in the dtype of the matmuls."""
    cell: Tensor
    """[..., B, H], in fp32."""


class LstmWeights(NamedTuple):
    weight: Tensor
    """[4H, D + H]: the input and the recurrent weights, with the candidate's rows doubled."""
    compiled: bool
    """Whether the elementwise operations of a step run as a compiled kernel."""


def prepare_lstm_weights(
    input_weight: Tensor, recurrent_weight: Tensor, dtype: torch.dtype, compiled: bool
) -> LstmWeights:
    """Concatenate `input_weight` [4H, D] and `recurrent_weight` [4H, H], and cast them to `dtype`.

    The layer has no bias. For one, append a constant column to the inputs.
    """
    return LstmWeights(_ConcatenateWeights.apply(input_weight, recurrent_weight, dtype), compiled)


def unroll_lstm(
    weights: LstmWeights, inputs: Tensor, state: LstmState, resets: Tensor
) -> tuple[Tensor, LstmState]:
    """Return the outputs [T, B, H] and the final state for `inputs` [T, B, D].

    Where `resets` [T, B] is set, the state is zeroed before the step. No gradient flows into
    `state`.
    """
    if is_exporting():
        return _unroll_without_buffers(weights.weight, inputs, state, resets)
    compiled = weights.compiled and is_compiler_enabled()
    keep = (~resets).unsqueeze(2).float()
    if torch.is_grad_enabled() or isinstance(inputs, FakeTensor):  # Only this path can be traced.
        outputs, cell = _Unroll.apply(compiled, weights.weight, inputs, *state, keep)
    else:
        outputs, _, cell = lstm_kernels.run_forward(
            weights.weight, inputs, *state, keep, saves_activations=False, is_compiled=compiled
        )
    return outputs, LstmState(outputs[-1], cell)


class _ConcatenateWeights(torch.autograd.Function):
    """Concatenates, casts and scales with one copy in each direction. Autograd would make three."""

    @staticmethod
    def forward(
        ctx: Any, input_weight: Tensor, recurrent_weight: Tensor, dtype: torch.dtype
    ) -> Tensor:
        ctx.widths = (input_weight.shape[1], recurrent_weight.shape[1])
        ctx.parameter_dtype = input_weight.dtype
        weight = input_weight.new_empty(len(input_weight), sum(ctx.widths), dtype=dtype)
        for columns, source in zip(weight.split(ctx.widths, 1), (input_weight, recurrent_weight)):
            columns.copy_(source)
        weight.view(4, -1)[_CANDIDATE_INDEX] *= 2
        return weight

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [
            columns.new_empty(columns.shape, dtype=ctx.parameter_dtype).copy_(columns)
            for columns in grad_outputs[0].split(ctx.widths, 1)
        ]
        for gradient in gradients:
            gradient.view(4, -1)[_CANDIDATE_INDEX] *= 2
        return (*gradients, None)


def _unroll_without_buffers(
    weight: Tensor, inputs: Tensor, state: LstmState, resets: Tensor
) -> tuple[Tensor, LstmState]:
    """Unroll for export, which would turn each write to `_Unroll`'s buffer into a scatter."""
    hidden, cell = state
    outputs = []
    for step_inputs, keep_mask in zip(inputs, (~resets).unsqueeze(2).float()):
        operands = torch.cat((step_inputs, hidden * keep_mask), 1)
        hidden, cell, *_ = lstm_kernels.run_step(matmul(operands, weight.t()), cell, keep_mask)
        outputs.append(hidden)
    return torch.stack(outputs), LstmState(hidden, cell)


class _Unroll(torch.autograd.Function):
    """Keeps the matmul operands of all steps in one buffer, for a single weight gradient."""

    @staticmethod
    def forward(ctx: Any, compiled: bool, weight: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        """`tensors` are the inputs, the hidden state, the cell state and the keep mask."""
        inputs, hidden, initial_cell, keep = tensors
        if compiled:
            results = lstm_kernels.run_compiled_forward(weight, *tensors)
            outputs, operands, *saved, cell = results
            # Each step saved its logits and its next cell state, and needs its previous one.
            cells = [initial_cell, *saved[1::2]]
            saved = [tensor for pair in zip(saved[::2], cells) for tensor in pair]
        else:
            outputs, operands, *saved, cell = lstm_kernels.run_forward(
                weight, inputs, hidden, initial_cell, keep, saves_activations=True
            )
        ctx.save_for_backward(weight, operands, keep, *saved)
        ctx.compiled = compiled
        ctx.mark_non_differentiable(cell)
        return outputs, cell

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        grad_outputs = gradients[0]
        weight, operands, keep, *saved = ctx.saved_tensors
        step_count, batch_size, units = grad_outputs.shape
        if ctx.compiled:
            grad_logits = lstm_kernels.run_compiled_backward(grad_outputs, weight, keep, saved)
        else:
            grad_logits = lstm_kernels.run_backward(grad_outputs, weight, keep, saved, False)
        grad_logits = grad_logits.flatten(0, 1)
        grad_weight = matmul(grad_logits.t(), operands[:-1].flatten(0, 1))
        grad_inputs = None
        if ctx.needs_input_grad[2]:
            grad_inputs = matmul(grad_logits, weight[:, :-units].contiguous())
            grad_inputs = grad_inputs.view(step_count, batch_size, -1)
        return (None, grad_weight, grad_inputs, None, None, None)
