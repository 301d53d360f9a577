"""Defines the cases of `benchmarks.learner`, and measures one case on the dummy environment."""

from __future__ import annotations

import io
import resource
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from typing import Any, NamedTuple

import psutil
import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner

from benchmarks.dummy_env import DummyEnv
from ensemble_rl.agents.on_policy import OnPolicyAgent
from ensemble_rl.config.compose import to_dict
from ensemble_rl.metrics.heat_map import render_heat_map
from ensemble_rl.runner.builder import register_agents
from ensemble_rl.runner.run_spec import resolve_run_spec

_WARM_UP_ITERATIONS = 2
# Stock rl-games would interpret ensemble-rl's default values of these keys as enabling them.
_KEYS_OMITTED_FOR_STOCK = ("central_value_config", "score_to_win")


class Workload(NamedTuple):
    """A published network with its task's sizes and training settings."""

    description: str
    num_observations: int
    num_actions: int
    num_cpu_envs: int
    has_time_outs: bool
    settings: tuple[str, ...] = ()
    cpo_settings: tuple[str, ...] = ()


WORKLOADS = {
    "lstm": Workload(
        "AllegroKuka's LSTM 768 and MLP 768-512-256",
        num_observations=99,
        num_actions=23,
        num_cpu_envs=768,
        has_time_outs=False,
    ),
    "mlp": Workload(
        "ShadowHand's MLP 512-512-256-128",
        num_observations=211,
        num_actions=20,
        num_cpu_envs=1536,
        has_time_outs=True,
        settings=(
            "train.params.network.rnn.units=0",
            "train.params.network.mlp.units=[512,512,256,128]",
            "train.params.config.horizon_length=8",
            "train.params.config.mini_epochs=5",
        ),
        cpo_settings=("train.params.config.adversarial_reward_coef=0.01",),
    ),
}


class BenchmarkCase(NamedTuple):
    """A learner and its configuration: one row of the table."""

    label: str
    agent_name: str
    precision: str
    is_stock: bool = False
    torch_compile: bool | None = None
    """None selects ensemble-rl's default for the device."""
    settings: tuple[str, ...] = ()


class Measurement(NamedTuple):
    precision: str
    frames_per_second: float
    peak_bytes: int
    start_up_seconds: float
    """The time from the start of the process to the end of the first iteration."""
    diagnostics_fraction: float
    """The diagnostics' time relative to the training time, or 0 for a single policy."""


class _IterationObserver(AlgoObserver):
    """Records the Runner's agent, and the Unix time at which each iteration ends."""

    agent: A2CAgent

    def __init__(self) -> None:
        super().__init__()
        self.end_times: list[float] = []

    def after_init(self, algo: A2CAgent) -> None:
        self.agent = algo

    def after_print_stats(self, frame: int, epoch_num: int, total_time: float) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.end_times.append(time.time())


def measure_case(
    case: BenchmarkCase, workload: Workload, num_envs: int, device: str, timed_iterations: int
) -> Measurement:
    """Train `case` through rl-games' Runner.

    Call this in a new process: the peak memory and the start-up time are those of the process.
    """
    with tempfile.TemporaryDirectory() as train_directory, redirect_stdout(io.StringIO()):
        spec = resolve_run_spec(
            [
                "task=AllegroKukaRegrasping",
                f"train={case.agent_name}",
                f"num_envs={num_envs}",
                f"rl_device={device}",
                f"precision={case.precision}",
                f"max_iterations={_WARM_UP_ITERATIONS + timed_iterations}",
                f"train_dir={train_directory}",
                "train.params.config.print_stats=False",
                f"train.params.config.save_best_after={sys.maxsize}",
                *workload.settings,
                *(workload.cpo_settings if case.agent_name == "CPO" else ()),
                *case.settings,
            ]
        )
        params = to_dict(spec.config)["train"]["params"]
        params["config"]["torch_compile"] = case.torch_compile
        if case.is_stock:
            params = convert_to_stock_params(params, spec.agent_settings.effective_minibatch_size)
        observer = _IterationObserver()
        runner = Runner(observer)
        register_agents(runner)
        runner.load({"params": params})
        env = DummyEnv(
            num_envs,
            workload.num_observations,
            workload.num_actions,
            workload.has_time_outs,
            device,
        )
        runner.params["config"].update(vec_env=env, env_info=env.get_env_info())
        runner.run({"train": True})
        peak_bytes = _get_peak_bytes(device)
        diagnostics_seconds = 0.0
        if spec.agent_settings.num_policies > 1:
            assert isinstance(observer.agent, OnPolicyAgent)
            diagnostics_seconds = _time_diagnostics(observer.agent)
        observer.agent.writer.close()  # Stock rl-games leaves it open.

    intervals = pairwise(observer.end_times[_WARM_UP_ITERATIONS - 1 :])
    iteration_seconds = statistics.median(end - start for start, end in intervals)
    return Measurement(
        precision=spec.agent_settings.precision,
        frames_per_second=spec.agent_settings.frames_per_iteration / iteration_seconds,
        peak_bytes=peak_bytes,
        start_up_seconds=observer.end_times[0] - psutil.Process().create_time(),
        diagnostics_fraction=diagnostics_seconds / iteration_seconds,
    )


def convert_to_stock_params(params: dict[str, Any], minibatch_size: int) -> dict[str, Any]:
    """Return `params` for stock rl-games PPO, with the same network and training settings."""
    network = params["network"]
    config = params["config"]
    default_initializer = {"name": "default"}
    action_space = {
        "mu_activation": "None",
        "sigma_activation": "None",
        "mu_init": default_initializer,
        "sigma_init": {"name": "const_initializer", "val": 0},
        "fixed_sigma": True,
    }
    stock_network = {
        "name": "actor_critic",
        "separate": False,
        "space": {"continuous": action_space},
        "mlp": {**network["mlp"], "initializer": default_initializer},
    }
    if network["rnn"]["units"]:
        stock_network["rnn"] = {**network["rnn"], "name": "lstm", "layers": 1, "before_mlp": True}
    return {
        **params,
        "algo": {"name": "a2c_continuous"},
        "model": {"name": "continuous_a2c_logstd"},
        "network": stock_network,
        "config": {
            **{key: value for key, value in config.items() if key not in _KEYS_OMITTED_FOR_STOCK},
            "minibatch_size": minibatch_size,
            "mixed_precision": config["precision"] == "bf16",
            "max_frames": -1,
            "save_frequency": 0,
        },
    }


def _time_diagnostics(agent: OnPolicyAgent) -> float:
    """Return the ensemble diagnostics' seconds per iteration, amortized over their interval.

    They are timed separately, because their interval is longer than the benchmark's run.
    """
    diagnostics = agent.ensemble_diagnostics
    start_time = time.perf_counter()
    diagnostics.compute_importance_metrics(agent.actors, agent.leader)
    importance_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    render_heat_map(diagnostics.compute_kl_matrix(agent.actors), agent.leader)
    matrix_seconds = (time.perf_counter() - start_time) / diagnostics.calls_per_matrix
    return (importance_seconds + matrix_seconds) / agent.settings.diagnostics_interval


def _get_peak_bytes(device: str) -> int:
    """Return torch's peak allocation on a GPU, or the process's peak resident size on a CPU."""
    if device != "cpu":
        return torch.cuda.max_memory_allocated(device)
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_rss if sys.platform == "darwin" else max_rss * 1024
