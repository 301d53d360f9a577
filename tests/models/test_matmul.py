"""The behavior of the private oneDNN operator that large fp32 matmuls on a CPU rely on."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from ensemble_rl.models import matmul
from ensemble_rl.utils import compilation
from ensemble_rl.utils.tracing import compile_static

pytestmark = pytest.mark.skipif(not matmul._HAS_ONEDNN, reason="torch was built without oneDNN.")

LAYOUTS = {
    "contiguous": lambda rows, columns: torch.randn(rows, columns),
    "transposed": lambda rows, columns: torch.randn(columns, rows).t(),
    "sliced": lambda rows, columns: torch.randn(rows, columns + 3)[:, 3:],
}


@pytest.fixture(autouse=True)
def use_onednn_for_all_sizes(monkeypatch):
    monkeypatch.setattr(matmul, "_ONEDNN_THRESHOLD", 0)
    torch.manual_seed(0)


@pytest.mark.parametrize("left_layout", LAYOUTS)
@pytest.mark.parametrize("right_layout", LAYOUTS)
def test_onednn_matmul_returns_dense_result_for_any_layout(left_layout, right_layout):
    left = LAYOUTS[left_layout](9, 7)
    right = LAYOUTS[right_layout](7, 5)
    result = matmul.matmul(left, right)
    assert result.layout == torch.strided
    assert result.is_contiguous()
    assert_close(result, left @ right)


@pytest.mark.parametrize("has_bias", [False, True])
def test_onednn_linear_matches_torch_outputs_and_gradients(has_bias):
    inputs = torch.randn(9, 7, requires_grad=True)
    weight = torch.randn(5, 7, requires_grad=True)
    bias = torch.randn(5, requires_grad=True) if has_bias else None
    actual = matmul.linear(inputs, weight, bias)
    expected = functional.linear(inputs, weight, bias)
    assert "OneDnn" in actual.grad_fn.name()
    assert_close(actual, expected)

    leaves = [tensor for tensor in (inputs, weight, bias) if tensor is not None]
    grad_output = torch.randn(9, 5)
    assert_close(
        torch.autograd.grad(actual, leaves, grad_output),
        torch.autograd.grad(expected, leaves, grad_output),
    )


def test_traced_onednn_matmul_is_opaque_to_compiler(monkeypatch):
    operators = []

    def record_operators(graph, inputs, **options):
        operators.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    monkeypatch.setattr(compilation, "_is_enabled", True)
    monkeypatch.setattr(compilation, "compile_graph", record_operators)
    left, right = torch.randn(9, 7), torch.randn(7, 5)
    assert_close(compile_static(matmul.matmul)(left, right), left @ right)
    assert "ensemble_rl.onednn_linear.default" in operators
