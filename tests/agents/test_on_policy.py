import ctypes
import gc
import sys
from collections import Counter
from itertools import chain

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ensemble_rl.algorithms.capo.tracing import TracedFunction
from ensemble_rl.errors import UserError
from ensemble_rl.rollout.batches import Role
from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv

CAPO_EXPERT_COUNT = 4


@pytest.mark.usefixtures("disable_tracing")
def test_agent_trains_on_every_row_or_rejects_sizes(make_agent, record_calls):
    epoch_calls = record_calls(TracedFunction, "map")

    def count_expert_rows(agent):
        epoch_calls.clear()
        metrics = train_iterations(agent)
        _, (rows, _), *_ = epoch_calls[0].arguments  # The experts train first.
        return Counter(rows[rows >= 0].tolist()), metrics

    def count_on_policy_rows(agent):
        calls_by_algorithm = []
        for algorithm in agent.algorithms:
            algorithm.set_hyperparameters({"mini_epochs": 1})  # PBT mutates it at construction.
            calls_by_algorithm.append(record_calls(algorithm, "compute_loss"))
        metrics = train_iterations(agent)
        row_counts = Counter()
        for call in chain(*calls_by_algorithm):
            sequences = call.arguments[0].sequences
            starts = sequences.starts[sequences.role == Role.ON_POLICY]
            row_counts.update(agent.rollout.get_sequence_rows(starts).flatten().tolist())
        return row_counts, metrics

    @settings(
        max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(
        name=st.sampled_from(["PPO", "SAPG", "CPO", "EPO", "PBT", "CAPO"]),
        num_envs=st.integers(0, 23),
        num_policies=st.integers(1, 7),
        sequence_count=st.integers(1, 3),
        seq_length=st.integers(1, 4),
        extra_steps=st.sampled_from([0, 0, 0, 1]),
        minibatch_size=st.one_of(st.none(), st.integers(0, 40)),
        lstm_units=st.sampled_from([0, 4]),
    )
    def check_sizes(
        name,
        num_envs,
        num_policies,
        sequence_count,
        seq_length,
        extra_steps,
        minibatch_size,
        lstm_units,
    ):
        if name in ("PPO", "CAPO"):
            num_policies = 1
        if name == "CAPO":
            lstm_units = 0
        horizon = sequence_count * seq_length + extra_steps
        row_count = num_envs * horizon
        are_sizes_valid = (
            num_envs >= num_policies
            and (name != "EPO" or num_policies >= 4)
            and (minibatch_size is None or 1 <= minibatch_size <= row_count)
            and (not lstm_units or horizon % seq_length == 0)
        )
        config = {
            "num_policies": num_policies,
            "horizon_length": horizon,
            "seq_length": seq_length,
            "minibatch_size": minibatch_size,
            "mini_epochs": 1,
            "diagnostics_interval": 1,
        }
        if not are_sizes_valid:
            with pytest.raises(UserError):
                make_agent(name, NoiseEnv(num_envs), lstm_units, **config)
            return

        agent = make_agent(name, NoiseEnv(num_envs), lstm_units, **config)
        count_rows = count_expert_rows if name == "CAPO" else count_on_policy_rows
        row_counts, metrics = count_rows(agent)
        expected_count = CAPO_EXPERT_COUNT if name == "CAPO" else 1
        assert row_counts == dict.fromkeys(range(row_count), expected_count)
        assert metrics["faults/skipped_steps"] == 0

    check_sizes()


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_ensemble_of_one_policy_equals_ppo(make_agent, lstm_units):
    def train_weights(name, learning_rate=1e-4):
        agent = make_agent(
            name,
            lstm_units=lstm_units,
            num_policies=1,
            entropy_coef=0.01,
            learning_rate=learning_rate,
        )
        train_iterations(agent, 3)
        return dict(agent.model.named_parameters()), agent.model.state_dict()

    initial_parameters, _ = train_weights("PPO", learning_rate=0)
    parameters, expected = train_weights("PPO")
    assert not any(torch.equal(parameters[key], initial_parameters[key]) for key in parameters)
    for name in ("SAPG", "CPO"):
        assert_close(train_weights(name)[1], expected, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["PPO", "PBT"])
@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"normalized_value_limit": 7}, 7),
        ({"normalized_value_limit": None}, 40),
        ({"normalize_value": False}, 40),
    ],
)
def test_value_limit_applies_to_every_network(make_agent, name, config, expected):
    values = torch.tensor([-40.0, 2, 40])
    for actor in make_agent(name, **config).actors:
        normalizer = actor.model.value_mean_std
        assert normalizer(values).tolist() == pytest.approx([-expected, 2, expected])
        assert normalizer.denormalize(values).tolist() == pytest.approx([-expected, 2, expected])


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def measure_memory():
    """Count live allocations. The resident size would vary by megabytes without any leak."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    heap = mallinfo2()
    objects = gc.get_objects()
    return {
        "malloc_bytes": heap.uordblks + heap.hblkhd,
        "python_blocks": sys.getallocatedblocks(),
        "objects": len(objects),
        "tensors": sum(type(each) is torch.Tensor for each in objects),
    }


class MemoryObserver:
    """An rl-games observer that measures memory use after the given iterations."""

    def __init__(self, env, iterations):
        self._env = env
        self._iterations = iterations
        self.measurements = []

    def after_steps(self):
        self._env.transitions.clear()

    def after_print_stats(self, frame, iteration, seconds):
        if iteration in self._iterations:
            self.measurements.append(measure_memory())


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="Requires glibc 2.33.")
def test_training_does_not_leak_memory(make_agent):
    first_iteration = 120
    last_iteration = 400
    env = NoiseEnv(4)
    agent = make_agent(
        "CPO",
        env,
        num_policies=4,
        max_epochs=last_iteration,
        horizon_length=2,
        seq_length=2,
        mini_epochs=1,
        save_frequency=40,
        evolution={"enabled": True, "spread": None, "warm_up": 0, "interval": 10},
        fitness={"episodes": 1},
    )
    agent.algo_observer = MemoryObserver(env, (first_iteration, last_iteration))
    agent.train()

    before, after = agent.algo_observer.measurements
    iteration_count = last_iteration - first_iteration
    growth_per_iteration = {key: (after[key] - before[key]) / iteration_count for key in before}
    assert agent.evolution.event_log.event_count > 10
    assert growth_per_iteration["malloc_bytes"] < 3000
    assert growth_per_iteration["python_blocks"] < 5
    assert growth_per_iteration["objects"] < 0.2
    assert growth_per_iteration["tensors"] < 0.014


def test_init_tensors_clears_lstm_state_of_earlier_episodes(make_agent):
    agent = make_agent("SAPG")
    train_iterations(agent)
    assert agent.rollout.states.cell[-1].any()
    agent.init_tensors()
    agent.collect()
    assert not any(buffer[0].any() for buffer in agent.rollout.states)
