"""Fully connected layers with fp32 parameters and matmuls in a configurable dtype."""

from __future__ import annotations

from typing import Any, Callable, Iterable, List, Optional, Sequence, Tuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ensemble_rl.models.matmul import linear
from ensemble_rl.utils.compilation import is_exporting

Activation = Callable[[Tensor], Tensor]
LayerWeights = List[Tuple[Tensor, Optional[Tensor]]]
"""The weight [outputs, inputs] and the optional bias [outputs] of each layer."""

# Below this many elements, the additional calls of `_SigmoidTanh` take more time than they save.
_SIGMOID_THRESHOLD = 4096


class _SigmoidTanh(torch.autograd.Function):
    """Computes tanh(x) as 2 sigmoid(2x) - 1, and its derivative from the output alone."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return (2 * values).sigmoid_().mul_(2).sub_(1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grad_outputs[0], ctx.saved_tensors[0])

    jvp = backward


def _apply_tanh(values: Tensor) -> Tensor:
    # The sigmoid form is several times faster on a CPU. In bf16 it would be inaccurate near 0.
    if (
        not is_exporting()
        and values.numel() >= _SIGMOID_THRESHOLD
        and values.is_cpu
        and values.dtype == torch.float32
    ):
        return _SigmoidTanh.apply(values)
    return values.tanh_()


# These may overwrite their input, so that each layer keeps only one tensor for the backward pass.
ACTIVATIONS: dict[str, Activation] = {
    "elu": functional.elu_,
    "relu": torch.relu_,
    "selu": torch.selu_,
    "tanh": _apply_tanh,
}


def build_linear(input_size: int, output_size: int) -> nn.Linear:
    """Build a layer with the initialization of rl-games: torch's default weight and a zero bias."""
    layer = nn.Linear(input_size, output_size)
    nn.init.zeros_(layer.bias)
    return layer


def build_layers(input_size: int, units: Sequence[int]) -> nn.ModuleList:
    """Build consecutive linear layers whose output sizes are `units`."""
    return nn.ModuleList(build_linear(*sizes) for sizes in zip((input_size, *units), units))


def cast_layers(layers: nn.ModuleList, dtype: torch.dtype) -> LayerWeights:
    """Return the parameters of the linear `layers` in `dtype`, with gradients to the originals."""
    linear_layers = cast("Iterable[nn.Linear]", layers)
    return [(layer.weight.to(dtype), layer.bias.to(dtype)) for layer in linear_layers]


def run_layers(features: Tensor, layers: LayerWeights, activation: Activation) -> Tensor:
    """Map `features` [R, inputs] to [R, outputs], with `activation` after every layer."""
    for weight, bias in layers:
        features = activation(linear(features, weight, bias))
    return features
