"""Traced task stages under emulated CUDA graphs. The traced graph replaces Inductor's code."""

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.envs import task_compilation
from ensemble_rl.envs.factory import Hardware, create_env_factory
from ensemble_rl.utils import compilation
from isaacgymenvs_tasks.tasks.state import state_dict
from tests.support.graph_replay import emulate_graphs
from tests.support.tasks import ON_WARP, make_config, make_task, step_randomly

pytestmark = ON_WARP


@pytest.fixture
def traced_graphs(monkeypatch):
    """Compile in the fourth step, and return the list of the graphs that are compiled."""
    graphs = []

    def compile_graph(graph, inputs, **options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(task_compilation, "UNCOMPILED_STEPS", 3)
    monkeypatch.setattr(compilation, "compile_graph", compile_graph)
    compilation.enable_compiler()
    yield graphs
    compilation.enable_compiler()


def assert_equals_eager(monkeypatch, name="Anymal", modify_task=lambda task: None):
    """Compare the transitions, the final state and the generator. Return the graph recordings."""
    recordings = emulate_graphs(monkeypatch)
    results = []
    for compiles in (True, False):
        task = make_task(name, 2, "warp", episodeLength=6, cudaGraphs=False)
        modify_task(task)
        if compiles:
            task.wrap_stages(task_compilation.StageCompiler(task, is_enabled=True).wrap)
        task.reset()
        results.append(([tuple(step) for step in step_randomly(task, 7)], state_dict(task)))
    assert_close(*results, atol=0, rtol=0)
    return recordings


def read_notes(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("note:")]


def test_compiled_steps_equal_eager_steps(traced_graphs, monkeypatch, capsys):
    recordings = assert_equals_eager(monkeypatch, "AllegroKukaReorientation")
    assert len(traced_graphs) == 3
    assert [recording.replays for recording in recordings] == [0, 0, 0, 1, 1, 1]
    assert not read_notes(capsys)


@pytest.mark.parametrize(
    ("torch_compile", "evaluates", "graph_count"),
    [(True, False, 3), (False, False, 0), (True, True, 0)],
)
def test_env_compiles_only_for_training_with_torch_compile(
    torch_compile, evaluates, graph_count, traced_graphs, monkeypatch
):
    emulate_graphs(monkeypatch)
    config = make_config("Anymal")
    config["train"]["params"]["config"]["torch_compile"] = torch_compile
    env = create_env_factory(config, Hardware("warp", "cpu", "cpu"))(1, 0)
    if evaluates:
        env.start_evaluation()
    env.reset()
    step_randomly(env.task, 4)
    assert len(traced_graphs) == graph_count


def test_wrong_reset_falls_back_to_eager(traced_graphs, monkeypatch, capsys):
    """No episode ends in the step that is compiled, so the check must cause a reset itself."""

    def compile_wrongly(graph, inputs, **options):
        for node in graph.graph.nodes:
            if node.target is torch.ops.aten.masked_fill_.Scalar:
                node.update_arg(2, 1)
        graph.recompile()
        return graph

    monkeypatch.setattr(compilation, "compile_graph", compile_wrongly)
    assert_equals_eager(monkeypatch)
    (note,) = read_notes(capsys)
    assert "does not reproduce the eager result" in note
    assert compilation.is_compiler_enabled()


def test_compiler_failure_falls_back_to_eager(traced_graphs, monkeypatch, capsys):
    def raise_error(graph, inputs, **options):
        raise RuntimeError("PassManager::run failed")

    monkeypatch.setattr(compilation, "compile_graph", raise_error)
    assert_equals_eager(monkeypatch)
    (note,) = read_notes(capsys)
    assert "PassManager::run failed" in note


def test_untraceable_task_keeps_compiler_enabled(traced_graphs, monkeypatch, capsys):
    def sample_in_place(task):
        task.apply_actions = lambda actions: task.sim.ctrl.normal_(generator=task.generator)

    assert_equals_eager(monkeypatch, modify_task=sample_in_place)
    (note,) = read_notes(capsys)
    assert "aten.normal_" in note
    assert not traced_graphs
    assert compilation.is_compiler_enabled()


def test_task_that_rebinds_an_attribute_is_not_traced(traced_graphs, monkeypatch):
    def rebind_actions(task):
        task.apply_actions = lambda actions: setattr(task, "previous_actions", actions)

    assert_equals_eager(monkeypatch, modify_task=rebind_actions)
    assert not traced_graphs
