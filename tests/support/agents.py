"""Fixtures that build small agents, and functions that run parts of an iteration."""

import copy
import json
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
from rl_games.torch_runner import Runner

from ensemble_rl.algorithms.capo import tracing
from ensemble_rl.config.compose import to_dict
from ensemble_rl.runner.builder import build_agent, build_player, register_agents
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils.seeding import seed_generators
from tests.support.noise_env import NoiseEnv

_CPU_ARGUMENTS = ("rl_device=cpu", "precision=fp32")
_SMALL_MLP_UNITS = [16, 8]
_SMALL_CONFIG = {"horizon_length": 8, "seq_length": 4, "print_stats": False, "torch_compile": False}


@pytest.fixture
def close_at_teardown(request):
    """Return a function that schedules an agent's TensorBoard writer to be closed."""
    return lambda agent: request.addfinalizer(agent.writer.close)


@pytest.fixture
def make_agent(tmp_path, close_at_teardown):
    """Return a function that builds a small agent, by default on 12 environments of noise.

    `name` is a value of `train=`, and an ensemble has 3 policies. `network` overrides
    `train.params.network`, and further keywords override `train.params.config`. Hydra runs once per
    name, so an override does not reach the keys that interpolate it, as in `central_value_config`.
    """
    run_numbers = count()

    def make(name, env=None, lstm_units=8, seed=42, network=None, **config):
        env = env or NoiseEnv(12)
        train_config = copy.deepcopy(_compose_train_config(name))
        params = train_config["params"]
        params["seed"] = seed
        _override(
            params["network"], {"mlp": {"units": _SMALL_MLP_UNITS}, "rnn": {"units": lstm_units}}
        )
        _override(params["network"], network or {})
        params["config"].update(
            _SMALL_CONFIG,
            num_actors=env.num_envs,
            num_policies=min(3, train_config["default_num_policies"]),
            train_dir=str(tmp_path),
            full_experiment_name=f"agent{next(run_numbers)}",
        )
        _override(params["config"], config)

        runner = Runner()
        register_agents(runner)
        runner.load(train_config)
        seed_generators(seed)
        runner.params["config"].update(vec_env=env, env_info=env.get_env_info())
        agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
        close_at_teardown(agent)
        agent.run_config = {"train": train_config}
        agent.init_tensors()
        return agent

    return make


@pytest.fixture
def make_agent_from_arguments(tmp_path, close_at_teardown):
    """Return a function that builds an agent as the command does, with Hydra's interpolations.

    It is slower than `make_agent`, and its checkpoints hold the configuration that a player needs.
    """
    run_numbers = count()

    def make(name, env, *arguments, lstm_units=8, **config):
        config = {**_SMALL_CONFIG, **config}
        spec = resolve_run_spec(
            [
                f"train={name}",
                f"num_envs={env.num_envs}",
                f"train_dir={tmp_path}",
                f"experiment=command{next(run_numbers)}",
                *_CPU_ARGUMENTS,
                "task.metric=return",
                f"train.params.network.rnn.units={lstm_units}",
                f"train.params.network.mlp.units={_SMALL_MLP_UNITS}",
                *(f"train.params.config.{key}={value}" for key, value in config.items()),
                *arguments,
            ]
        )
        agent = build_agent(spec, env)
        close_at_teardown(agent)
        agent.init_tensors()
        return agent

    return make


@pytest.fixture
def make_capo(make_agent):
    """Return a function that builds CAPO or one of its baselines, with 104 rows per rollout."""

    def make(name="CAPO", **options):
        agent = make_agent(
            name,
            NoiseEnv(13, invalid_fraction=0.1),
            lstm_units=0,
            network={"mlp": {"units": [6, 4]}},
            **{"lr_schedule": "constant", "learning_rate": 0.01, **options},
        )
        # The initial policy is almost independent of the observation and of the hidden layers.
        agent.model.log_std.data.uniform_(-0.5, 0.2)
        agent.model.actor_layers[-1].weight.data.normal_(0, 0.5)
        # The initial values are almost constant. This gives them a size of order 1.
        agent.model.critic_layers[-1].weight.data /= agent.settings.reward_shaper.scale_value
        return agent

    return make


class RecordedCall(NamedTuple):
    arguments: tuple
    result: Any


@pytest.fixture
def record_calls(monkeypatch):
    """Return a function that spies on `owner.name`, and returns the growing list of its calls."""

    def start_recording(owner, name):
        function = getattr(owner, name)
        calls = []

        def call_and_record(*arguments):
            result = function(*arguments)
            calls.append(RecordedCall(arguments, result))
            return result

        monkeypatch.setattr(owner, name, call_and_record)
        return calls

    return start_recording


@pytest.fixture
def disable_tracing(monkeypatch):
    """Call CAPO's step functions directly. Tracing one takes longer than a short test's steps."""
    monkeypatch.setattr(tracing, "make_fx", lambda function: lambda *example_inputs: function)


class NullOptimizer(torch.optim.Optimizer):
    """Leaves the parameters unchanged at any learning rate."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        pass


def freeze_parameters(agent):
    """Make the updates of `agent` leave its parameters unchanged."""
    algorithm = agent.algorithm
    algorithm.static_step = algorithm.create_static_step(NullOptimizer(agent.model.parameters()))


def train_iterations(agent, iteration_count=1):
    """Run whole iterations without logging or saving, and return the last one's metrics."""
    for _ in range(iteration_count):
        agent.update_epoch()
        metrics = agent.train_epoch().scalars
    return metrics


def update_algorithm(agent):
    """Train on the rollout of the last `agent.collect`, and return the algorithm's metrics."""
    return agent.algorithm.update(agent.rollout, agent.progress)


def build_sequence_groups(agent):
    """Return the groups that the algorithm would train on, before normalization."""
    return agent.algorithm.build_sequences(agent.rollout)


def load_player(agent, env):
    """Build the player of the last checkpoint of an agent from `make_agent_from_arguments`."""
    arguments = [f"checkpoint={agent.nn_dir}/last.pth", "test=True", f"num_envs={env.num_envs}"]
    return build_player(resolve_run_spec([*arguments, *_CPU_ARGUMENTS]), env)


def read_events(agent):
    """Return the replacements that EPO or PBT has logged."""
    path = Path(agent.experiment_dir, "events.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@lru_cache(maxsize=None)
def _compose_train_config(name):
    arguments = [f"train={name}", *_CPU_ARGUMENTS, "train.params.network.rnn.units=0"]
    return to_dict(resolve_run_spec(arguments).config)["train"]


def _override(section, values):
    """Merge nested `values` into `section`. An unknown key raises KeyError."""
    for key, value in values.items():
        if isinstance(section[key], dict):
            _override(section[key], value)
        else:
            section[key] = value
