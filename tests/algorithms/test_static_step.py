"""The compiled and the replayed optimizer step, against the eager one. Graphs are emulated."""

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms import static_step
from ensemble_rl.algorithms.ppo import PPO
from ensemble_rl.models import chunking
from ensemble_rl.utils import compilation
from ensemble_rl.utils.cuda_graphs import CudaGraphs
from tests.support.agents import train_iterations
from tests.support.graph_replay import emulate_graphs
from tests.support.noise_env import NoiseEnv

CPO_OPTIONS = {
    "adversarial_reward_coef": 0.01,
    "discriminator_units": [8],
    "reverse_kl_temperature": 0.1,
    "follower_entropy_coef": 0.01,
    "target_ess_rate": 0.999,
    "diagnostics_interval": 1,
}


@pytest.fixture(autouse=True)
def isolate_compiler_state(monkeypatch):
    monkeypatch.setattr(compilation, "_is_enabled", True)


@pytest.fixture
def train(make_agent):
    """Return a function that trains on blocks of unequal size, and returns its observable state."""

    def train_agent(name, between_iterations=None, lstm_units=8, **config):
        env = NoiseEnv(13, invalid_fraction=0.1)
        agent = make_agent(name, env, lstm_units, **{"mini_epochs": 2, **config})
        train_iterations(agent)
        if between_iterations:
            between_iterations(agent)
        metrics = train_iterations(agent, 2)
        return [network.state_dict() for network in agent.get_networks()], metrics

    return train_agent


def read_notes(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("note:")]


def assert_same_training(actual, expected):
    assert_close(actual, expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "config"),
    [("PPO", {"schedule_type": "legacy"}), ("SAPG", {"lstm_units": 0}), ("CPO", CPO_OPTIONS)],
)
@pytest.mark.parametrize("rows_per_chunk", [4096, 40])
def test_replayed_step_trains_like_eager_step(
    train, monkeypatch, capsys, name, config, rows_per_chunk
):
    expected = train(name, **config)
    monkeypatch.setitem(chunking._ROWS_PER_CHUNK, "cpu", rows_per_chunk * 2)
    recordings = emulate_graphs(monkeypatch)
    assert_same_training(train(name, **config), expected)
    assert not read_notes(capsys)
    assert 1 <= len(recordings) <= 3
    assert sum(recording.replays for recording in recordings) >= 3 * 2 * 2


def test_replayed_step_follows_changed_settings_and_loaded_state(train, monkeypatch):
    def change(agent):
        agent.load_state_dict(agent.state_dict())
        train_iterations(agent)
        agent.set_param("e_clip", 0.001)
        agent.set_param("learning_rate", 3e-3)

    expected = train("SAPG", change)
    emulate_graphs(monkeypatch)
    assert_same_training(train("SAPG", change), expected)


def test_traced_step_trains_like_eager_step(train, monkeypatch, capsys, record_calls):
    expected = train("CPO")
    # This runs the traced operators. test_ppo.py also generates their kernels.
    monkeypatch.setattr(compilation, "compile_graph", lambda graph, inputs, **options: graph)
    calls = record_calls(static_step, "differentiate_loss")
    assert_same_training(train("CPO", torch_compile=True), expected)
    assert not read_notes(capsys)
    assert len(calls) == 1  # It was traced once, and its Python code never ran again.


def test_cuda_graphs_false_disables_replay(train, monkeypatch):
    recordings = emulate_graphs(monkeypatch)
    train("PPO", cuda_graphs=False)
    assert not recordings


def scale_one_gradient(function):
    def differentiate(*tensors):
        gradients, sums = function(*tensors)
        return {**gradients, 1: 1.5 * gradients[1]}, sums

    return differentiate


def double_metrics(function):
    def differentiate(*tensors):
        gradients, sums = function(*tensors)
        return gradients, {tags: each * torch.tensor([[2], [1]]) for tags, each in sums.items()}

    return differentiate


@pytest.mark.parametrize("corrupt", [scale_one_gradient, double_metrics])
def test_wrong_compiled_result_falls_back_to_eager(train, monkeypatch, capsys, corrupt):
    expected = train("CPO", lstm_units=0)
    monkeypatch.setattr(static_step, "compile_static", corrupt)
    assert_close(train("CPO", lstm_units=0, torch_compile=True), expected, atol=0, rtol=0)
    assert read_notes(capsys) == [
        "note: the optimized step does not reproduce the eager gradient; continuing eagerly."
    ]


def test_replay_of_stale_inputs_falls_back_to_eager(train, monkeypatch, capsys):
    expected = train("PPO")
    emulate_graphs(monkeypatch)

    def capture_without_replay(self, function):
        return function(), lambda: None

    monkeypatch.setattr(CudaGraphs, "_capture", capture_without_replay)
    assert_close(train("PPO"), expected, atol=0, rtol=0)
    assert len(read_notes(capsys)) == 1


def test_setting_that_keeps_changing_stops_compilation(train, monkeypatch, capsys):
    def anneal(agent):
        for index in range(10):
            agent.set_param("entropy_coef", 0.01 / (index + 1))
            train_iterations(agent)

    monkeypatch.setattr(static_step, "compile_static", lambda function: function)
    expected = train("PPO", anneal, lstm_units=0)
    assert_same_training(train("PPO", anneal, lstm_units=0, torch_compile=True), expected)
    assert read_notes(capsys) == [
        "note: the optimizer step has changed 8 times; continuing eagerly."
    ]


def test_subclass_is_eager_unless_it_declares_static_loss(make_agent, monkeypatch):
    emulate_graphs(monkeypatch)
    agent = make_agent("PPO")
    arguments = (agent.settings, agent.model, agent.optimizer, agent.blocks)
    assert not type("Annealed", (PPO,), {})(*arguments).static_step.is_enabled
    assert type("Fixed", (PPO,), {"has_static_loss": True})(*arguments).static_step.is_enabled
