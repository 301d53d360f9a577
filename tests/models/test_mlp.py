import torch
from torch.testing import assert_close

from ensemble_rl.models import mlp


def compute_values_and_derivatives(activation, inputs, direction):
    """Return the outputs, the forward-mode derivative and the reverse-mode derivative."""

    def apply_to_copy(values):
        return activation(values.clone())

    outputs, jvp = torch.func.jvp(apply_to_copy, (inputs,), (direction,))
    _, compute_vjp = torch.func.vjp(apply_to_copy, inputs)
    return outputs, jvp, compute_vjp(direction)


def test_tanh_of_large_tensor_matches_torch_values_and_derivatives():
    inputs = 3 * torch.randn(5000)
    direction = torch.rand(5000)
    actual = compute_values_and_derivatives(mlp.ACTIVATIONS["tanh"], inputs, direction)
    expected = compute_values_and_derivatives(torch.tanh, inputs, direction)
    assert_close(actual, expected, atol=2e-6, rtol=0)
