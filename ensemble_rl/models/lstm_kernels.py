"""The LSTM's loops over time, forward and backward, with eager or compiled elementwise steps.

Each step writes its results where the next matmul reads them, so that a compiled step is one pass
over memory. The shapes are those of `ensemble_rl.models.lstm`.
"""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

from ensemble_rl.models.matmul import matmul
from ensemble_rl.utils.compilation import check_first_calls, compile_function
from ensemble_rl.utils.tracing import compile_static


def run_step(logits: Tensor, cell: Tensor, keep_mask: Tensor) -> tuple[Tensor, ...]:
    """Return the next hidden and cell states [B, H], then the tensors for `_write_gradients`.

    `logits` [B, 4H] is overwritten if it is fp32. `keep_mask` [B, 1] is 0 at a reset, otherwise 1.
    """
    gates = logits.float().sigmoid_()
    input_gate, forget_gate, candidate_sigmoid, output_gate = gates.chunk(4, 1)
    previous_cell = cell * keep_mask
    candidate = (candidate_sigmoid * 2).sub_(1)
    cell = (forget_gate * previous_cell).addcmul_(input_gate, candidate)
    cell_tanh = (cell * 2).sigmoid_().mul_(2).sub_(1)
    hidden = (output_gate * cell_tanh).to(logits.dtype)
    return hidden, cell, gates, previous_cell, candidate, cell_tanh


def _write_step(
    logits: Tensor, cell: Tensor, keep: Tensor, next_keep: Tensor, output: Tensor, operand: Tensor
) -> tuple[Tensor, ...]:
    """Write the hidden state to `output` and, masked, to `operand`.

    Return the other results of `run_step`.
    """
    hidden, *results = run_step(logits, cell, keep)
    output.copy_(hidden)
    operand.copy_(hidden.mul_(next_keep.to(hidden.dtype)))
    return tuple(results)


def _write_gradients(*tensors: Tensor) -> tuple[Tensor]:
    """Write the gradient of each gate's logits [B, H], and return that of the previous cell state.

    `grad_recurrent` and `grad_cell` are from the next step.
    """
    grad_output, grad_recurrent, grad_cell, keep, next_keep = tensors[:5]
    all_gates, previous_cell, candidate, cell_tanh = tensors[5:9]
    input_gate, forget_gate, _, output_gate = gates = all_gates.chunk(4, 1)
    grad_hidden = grad_output.addcmul(grad_recurrent, next_keep.to(grad_output.dtype)).float()
    grad_cell = torch.ops.aten.tanh_backward(grad_hidden * output_gate, cell_tanh).add_(grad_cell)
    grad_gates = (
        grad_cell * candidate,
        grad_cell * previous_cell,
        (grad_cell * input_gate).mul_(2),
        grad_hidden * cell_tanh,
    )
    for grad_logits, grad_gate, gate in zip(tensors[9:], grad_gates, gates):
        grad_logits.copy_(torch.ops.aten.sigmoid_backward(grad_gate, gate))
    return (grad_cell.mul_(forget_gate).mul_(keep),)


# A fused kernel is memory-bound, and in bf16 a step's inputs are under half the size of its
# activations. So the compiled steps save only the inputs, and recompute the rest.
def _write_step_without_activations(logits: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    return _write_step(logits.clone(), *tensors)[:1]


def _write_gradients_from_inputs(*tensors: Tensor) -> tuple[Tensor]:
    keep, _, logits, cell = tensors[3:7]
    activations = run_step(logits.clone(), cell, keep)[2:]
    return _write_gradients(*tensors[:5], *activations, *tensors[7:])


_write_compiled_step = check_first_calls(
    compile_function(_write_step_without_activations), _write_step_without_activations
)
# Training has few batch sizes. With a constant row stride, the stores to `operand` are vectorized.
_write_static_step = check_first_calls(
    compile_static(_write_step_without_activations), _write_step_without_activations
)
_write_compiled_gradients = check_first_calls(
    compile_static(_write_gradients_from_inputs), _write_gradients_from_inputs
)


def run_forward(
    weight: Tensor,
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    keep: Tensor,
    saves_activations: bool,
    is_compiled: bool = False,
) -> list[Tensor]:
    """Return the outputs [T, B, H], the matmul operands, saved tensors and the final cell state.

    `keep` [T, B, 1] is 0 where an episode starts, and otherwise 1. The operands are
    [T + 1, B, D + H], and their last row is unused.
    """
    step_count, batch_size, input_size = inputs.shape
    keep = functional.pad(keep, (0, 0, 0, 0, 0, 1))
    operands = inputs.new_empty(step_count + 1, batch_size, weight.shape[1])
    operands[:-1, :, :input_size] = inputs
    hidden_operands = operands[:, :, input_size:]
    torch.mul(hidden, keep[0].to(hidden.dtype), out=hidden_operands[0])
    outputs = inputs.new_empty(step_count, *hidden.shape)
    write_step: Callable[..., Any] = _write_step
    if is_compiled:
        write_step = _write_static_step if saves_activations else _write_compiled_step
    saved: list[Tensor] = []
    for t in range(step_count):
        logits = matmul(operands[t], weight.t())
        cell, *activations = write_step(
            logits, cell, keep[t], keep[t + 1], outputs[t], hidden_operands[t + 1]
        )
        if saves_activations:
            saved += [logits, cell] if is_compiled else activations
    return [outputs, operands, *saved, *([] if saves_activations and is_compiled else [cell])]


def run_backward(
    grad_outputs: Tensor, weight: Tensor, keep: Tensor, saved: list[Tensor], is_compiled: bool
) -> Tensor:
    """Return the gradient [T, B, 4H] of the logits, given the tensors saved for each step."""
    step_count, batch_size, units = grad_outputs.shape
    write_gradients: Callable[..., Any] = (
        _write_compiled_gradients if is_compiled else _write_gradients
    )
    tensors_per_step = len(saved) // step_count
    keep = functional.pad(keep, (0, 0, 0, 0, 0, 1))
    recurrent_weight = weight[:, -units:].contiguous()
    grad_logits = grad_outputs.new_empty(step_count, batch_size, 4 * units)
    grad_recurrent = grad_outputs.new_zeros(batch_size, units)
    grad_cell = keep.new_zeros(batch_size, units)
    for t in reversed(range(step_count)):
        (grad_cell,) = write_gradients(
            *(grad_outputs[t], grad_recurrent, grad_cell, keep[t], keep[t + 1]),
            *saved[tensors_per_step * t : tensors_per_step * (t + 1)],
            *grad_logits[t].chunk(4, 1),
        )
        if t > 0:
            grad_recurrent = matmul(grad_logits[t], recurrent_weight)
    return grad_logits


# As operators, the compiled loops stay opaque when an optimizer step is traced. Otherwise the
# compiler would generate kernels for each of the T steps.
def _run_compiled_forward(
    weight: Tensor, inputs: Tensor, hidden: Tensor, cell: Tensor, keep: Tensor
) -> list[Tensor]:
    return run_forward(weight, inputs, hidden, cell, keep, True, is_compiled=True)


def _run_compiled_backward(
    grad_outputs: Tensor, weight: Tensor, keep: Tensor, saved: list[Tensor]
) -> Tensor:
    return run_backward(grad_outputs.contiguous(), weight, keep, saved, is_compiled=True)


def _allocate_forward_results(
    weight: Tensor, inputs: Tensor, hidden: Tensor, cell: Tensor, keep: Tensor
) -> list[Tensor]:
    step_count, batch_size, _ = inputs.shape
    results = [
        inputs.new_empty(step_count, *hidden.shape),
        inputs.new_empty(step_count + 1, batch_size, weight.shape[1]),
    ]
    for _ in range(step_count):
        results += [inputs.new_empty(batch_size, len(weight)), cell.new_empty(cell.shape)]
    return results


def _allocate_backward_result(grad_outputs: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return grad_outputs.new_empty(*grad_outputs.shape[:2], len(weight))


run_compiled_forward = torch.library.custom_op(
    "ensemble_rl::lstm_forward",
    _run_compiled_forward,
    mutates_args=(),
    schema="(Tensor weight, Tensor inputs, Tensor hidden, Tensor cell, Tensor keep) -> Tensor[]",
)
run_compiled_forward.register_fake(_allocate_forward_results)
run_compiled_backward = torch.library.custom_op(
    "ensemble_rl::lstm_backward",
    _run_compiled_backward,
    mutates_args=(),
    schema="(Tensor grad_outputs, Tensor weight, Tensor keep, Tensor[] saved) -> Tensor",
)
run_compiled_backward.register_fake(_allocate_backward_result)
