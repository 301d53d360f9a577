"""A population that shares one traced or replayed step, against members that step eagerly."""

import shutil

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms import static_step
from ensemble_rl.models import matmul
from ensemble_rl.utils import compilation
from tests.support.agents import read_events, train_iterations
from tests.support.graph_replay import emulate_graphs
from tests.support.noise_env import NoiseEnv, PrivilegedNoiseEnv

# Every hyperparameter differs between the members, and changes again at each replacement.
CONFIG = {
    "mini_epochs": 2,
    "entropy_coef": 0.01,
    "e_clip": 0.02,
    "grad_norm": 0.5,
    "bound_loss_type": "regularisation",
    "bounds_loss_coef": 0.1,
    "learning_rate": 3e-3,
    "weight_decay": 0.01,
    "fitness": {"episodes": 2},
    "population": {
        "interval_frames": 1,
        "initial_delay_frames": 0,
        "grace_frames": 0,
        "mutation_rate": 1,
    },
}


@pytest.fixture(autouse=True)
def run_traced_graphs(monkeypatch):
    monkeypatch.setattr(compilation, "_is_enabled", True)
    monkeypatch.setattr(compilation, "compile_graph", lambda graph, inputs, **options: graph)


@pytest.fixture
def train_population(make_agent):
    """Return a function that trains on blocks of 4, 4 and 5 environments, and returns the state."""

    def train(is_privileged=False, lstm_units=0, **config):
        env = PrivilegedNoiseEnv(13) if is_privileged else NoiseEnv(13, invalid_fraction=0.1)
        critic = {"mini_epochs": 1, "network": {"mlp": {"units": [4]}}}
        agent = make_agent("PBT", env, lstm_units, central_value_config=critic, **CONFIG, **config)
        metrics = train_iterations(agent, 3)
        assert any(event["took_weights"] for event in read_events(agent))
        return agent.state_dict()["population"], metrics

    return train


def assert_same_training(actual, expected):
    assert_close(actual, expected, atol=5e-5, rtol=2e-3)


@pytest.mark.parametrize(
    "config",
    [
        {"lstm_units": 8, "schedule_type": "legacy"},
        {"is_privileged": True, "use_smooth_clamp": True, "use_diagnostics": True},
        {"truncate_grads": False, "clip_value": False, "lr_schedule": "linear", "max_epochs": 4},
    ],
)
def test_one_graph_trains_all_members_like_eager_steps(
    train_population, monkeypatch, capsys, config
):
    expected = train_population(**config)
    recordings = emulate_graphs(monkeypatch)
    assert_same_training(train_population(**config), expected)
    assert "note:" not in capsys.readouterr().err
    (recording,) = recordings
    assert recording.replays > sum(state["optimizer_steps"] for state in expected[0])


def test_one_traced_step_trains_all_members_like_eager_steps(
    train_population, monkeypatch, capsys, record_calls
):
    monkeypatch.setattr(matmul, "_ONEDNN_THRESHOLD", 0)
    expected = train_population()
    calls = record_calls(static_step, "differentiate_loss")
    assert_same_training(train_population(torch_compile=True), expected)
    assert "note:" not in capsys.readouterr().err
    assert len(calls) == 1


def test_wrong_compiled_gradient_makes_members_step_eagerly(train_population, monkeypatch, capsys):
    def negate_gradients(function):
        def differentiate(*tensors):
            gradients, sums = function(*tensors)
            return {index: -gradient for index, gradient in gradients.items()}, sums

        return differentiate

    expected = train_population()
    monkeypatch.setattr(static_step, "compile_static", negate_gradients)
    assert_same_training(train_population(torch_compile=True), expected)
    assert capsys.readouterr().err.count("note:") == 1


def test_restored_population_continues_exactly(make_agent, monkeypatch):
    emulate_graphs(monkeypatch)
    trained = make_agent("PBT", lstm_units=0, **CONFIG)
    train_iterations(trained)
    restored = make_agent("PBT", lstm_units=0, seed=7, **CONFIG)
    restored.load_state_dict(trained.state_dict())
    trained.collect()
    for agent in (trained, restored):
        torch.manual_seed(0)
        for member in agent.algorithms:
            member.update(trained.rollout, trained.progress)
    assert_close(restored.state_dict(), trained.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("num_policies", "num_envs", "torch_compile", "compiler_path", "is_compiled"),
    [
        (16, 32, None, "g++", True),
        (16, 32, None, None, False),
        (16, 32, False, "g++", False),
        (8, 32, None, "g++", False),
        (16, 1600, None, "g++", False),
    ],
)
def test_cpu_default_compiles_only_many_members_with_small_minibatches(
    make_agent, monkeypatch, num_policies, num_envs, torch_compile, compiler_path, is_compiled
):
    monkeypatch.setattr(shutil, "which", lambda name: compiler_path)
    agent = make_agent(
        "PBT", NoiseEnv(num_envs), 0, num_policies=num_policies, torch_compile=torch_compile
    )
    assert (agent.algorithm.trainer is not None) == is_compiled
