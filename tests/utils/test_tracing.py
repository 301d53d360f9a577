import pytest
import torch

from ensemble_rl.utils import compilation
from ensemble_rl.utils.tracing import compile_static


@pytest.fixture(autouse=True)
def run_traced_graphs(monkeypatch):
    monkeypatch.setattr(compilation, "_is_enabled", True)
    monkeypatch.setattr(compilation, "compile_graph", lambda graph, inputs, **options: graph)


def test_compile_static_reads_and_writes_current_values_of_captured_tensors():
    scale = torch.tensor([2.0])
    total = torch.zeros(1)
    shapes = []

    def accumulate(values):
        shapes.append(len(values))
        total.add_((scale * values).sum())
        return {"total": total.clone()}

    function = compile_static(accumulate)
    assert function(torch.ones(2))["total"] == 4
    scale.fill_(10)
    assert function(torch.ones(2))["total"] == 24
    assert function(torch.ones(3))["total"] == total == 54
    assert shapes == [2, 3]


@pytest.mark.parametrize(
    "read", [lambda x: x[x > 0].sum(), lambda x: x.sum() if x[0] > 0 else x[1]]
)
def test_compile_static_does_not_freeze_data_dependent_result(read):
    function = compile_static(lambda values: (read(values),))
    assert function(torch.tensor([1.0, 2.0]))[0] == 3
    assert function(torch.tensor([-1.0, 2.0]))[0] == 2
