"""Runs the update of a job on meta tensors, and records the launches of one optimizer step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from benchmarks.kernels.ahead_of_time import CompilationResult, compile_kernels, get_cpu_seconds
from benchmarks.kernels.counting import Launch
from benchmarks.kernels.fake_gpu import DEVICE, FakeGpu
from benchmarks.task_list import build_task
from ensemble_rl.agents.registry import get_agent_class
from ensemble_rl.algorithms import ppo
from ensemble_rl.algorithms.lr_schedule import TrainingProgress
from ensemble_rl.algorithms.optimization import shuffle_minibatches
from ensemble_rl.algorithms.static_step import StaticStep
from ensemble_rl.models.chunking import _ROWS_PER_CHUNK
from ensemble_rl.rollout.env_blocks import EnvBlocks
from ensemble_rl.rollout.storage import Rollout
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils import compilation

NUM_ENVS = 24_576


class _StepRecordedError(Exception):
    """Ends the update."""


class RecordedStep(NamedTuple):
    row_count: int
    launches: list[Launch]


class JobMeasurement(NamedTuple):
    eager_step: RecordedStep
    compiled_step: RecordedStep
    inductor_seconds: float
    """The CPU time of tracing and code generation."""
    compilation: CompilationResult


def measure_job(
    task_name: str, agent_name: str, architecture: int, settings: Sequence[str]
) -> JobMeasurement:
    """Record both steps, and compile the generated kernels. Call this in a new process."""
    gpu = FakeGpu(architecture)
    with gpu.install():
        eager_step = record_step(gpu, task_name, agent_name, compiles=False, settings=settings)
        start_seconds = get_cpu_seconds()
        compiled_step = record_step(gpu, task_name, agent_name, compiles=True, settings=settings)
        seconds = get_cpu_seconds() - start_seconds
        result = compile_kernels(gpu.kernel_sources)
    return JobMeasurement(eager_step, compiled_step, seconds, result)


def record_step(
    gpu: FakeGpu, task_name: str, agent_name: str, compiles: bool, settings: Sequence[str] = ()
) -> RecordedStep:
    """Return the launches of the second optimizer step. The first compiles and allocates."""
    spec = resolve_run_spec(
        [
            *(f"task={task_name}", f"train={agent_name}", f"num_envs={NUM_ENVS}", "precision=bf16"),
            *("sim=mujoco", "rl_device=cpu", "train.params.config.cuda_graphs=False", *settings),
        ]
    )
    params = spec.resolved_config["train"]["params"]
    params["config"].update(device=str(DEVICE), torch_compile=compiles)
    agent_class: Any = get_agent_class(params["algo"]["name"])
    learner = spec.agent_settings
    task = build_task(task_name, "mujoco", "cpu", 1)
    steps = []

    def yield_two_minibatches(valid: Tensor, minibatch_size: int) -> Iterator[Tensor]:
        indices = next(shuffle_minibatches(valid, minibatch_size))
        with gpu.counter:
            yield indices
            gpu.counter.launches.clear()
            yield indices
        steps.append(RecordedStep(len(valid) * len(indices), list(gpu.counter.launches)))
        raise _StepRecordedError

    model = agent_class.build_network(params, task.num_observations, task.num_actions).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=learner.weight_decay, fused=True)
    blocks = EnvBlocks(learner.num_actors, learner.num_policies, DEVICE)
    algorithm = agent_class.algorithm_class(learner, model, optimizer, blocks)
    sequence_length = learner.get_sequence_length(model.is_rnn())
    rollout = Rollout(model, blocks, learner.horizon_length, sequence_length)
    with (
        mock.patch.dict(_ROWS_PER_CHUNK, {DEVICE.type: _ROWS_PER_CHUNK["cuda"]}),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
        # Meta tensors have no values for the start-up checks to compare, and no addresses.
        mock.patch.object(StaticStep, "_check_step", return_value=True),
        mock.patch.object(compilation, "_is_close", return_value=True),
        mock.patch.object(Tensor, "data_ptr", lambda tensor: tensor.untyped_storage()._cdata),
        # A compiler error must end the benchmark, or it would count the eager step.
        mock.patch.object(compilation, "run_with_fallback", lambda compiled, _: compiled()),
        mock.patch.object(ppo, "shuffle_minibatches", yield_two_minibatches),
        suppress(_StepRecordedError),
    ):
        algorithm.update(rollout, TrainingProgress(0, 0, None, 0.0))
    return steps[0]
