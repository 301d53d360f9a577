"""The eager fallback, and the private torch behavior that compilation relies on."""

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.utils import compilation


@pytest.fixture(autouse=True)
def isolate_compiler_state(monkeypatch):
    monkeypatch.setattr(compilation, "_is_enabled", True)


def test_compile_graph_returns_equivalent_function():
    # A matmul needs no generated kernel, and so no C++ compiler.
    graph = torch.fx.symbolic_trace(lambda left, right: (torch.mm(left, right),))
    compiled = compilation.compile_graph(graph, [torch.zeros(2, 3), torch.zeros(3, 4)])
    left = torch.randn(2, 3)
    right = torch.randn(3, 4)
    assert_close(compiled(left, right)[0], left @ right)


def test_compile_graph_rejects_unknown_option():
    """This makes the previous test fail if TorchInductor removes `compile_threads`."""
    graph = torch.fx.symbolic_trace(lambda values: (values + 1,))
    # torch 2.4 raises KeyError.
    with pytest.raises((AttributeError, KeyError), match="unknown_option"):
        compilation.compile_graph(graph, [torch.zeros(2)], unknown_option=1)


def test_compile_function_reports_backend_error_once_and_runs_eagerly(monkeypatch, capsys):
    def fail_compilation(graph, inputs):
        raise OSError("no compiler\nsecond line")

    monkeypatch.setattr(compilation, "compile_graph", fail_compilation)
    increment = compilation.compile_function(lambda values: values + 1)
    for _ in range(2):
        assert increment(torch.zeros(2)).tolist() == [1, 1]
    assert not compilation.is_compiler_enabled()
    expected = "note: compilation ended with OSError: no compiler; continuing eagerly."
    assert capsys.readouterr().err.splitlines() == [expected]


def test_run_with_fallback_raises_error_of_eager_function():
    def fail():
        raise ValueError("shape mismatch")

    with pytest.raises(ValueError, match="shape mismatch"):
        compilation.run_with_fallback(fail, fail)
    assert compilation.is_compiler_enabled()


@pytest.mark.parametrize("error", [0, 0.1])
def test_check_first_calls_uses_eager_function_after_wrong_write(error, capsys):
    def write_double(values, output, error=0):
        output.copy_(2 * values + error)
        return (values + 1,)

    calls = []

    def compiled(*tensors):
        calls.append(tensors)
        return write_double(*tensors, error)

    checked = compilation.check_first_calls(compiled, write_double)
    for _ in range(3):
        output = torch.zeros(2)
        assert checked(torch.ones(2), output)[0].tolist() == output.tolist() == [2, 2]
    assert len(calls) == (1 if error else 4)
    assert capsys.readouterr().err.count("does not reproduce") == bool(error)
