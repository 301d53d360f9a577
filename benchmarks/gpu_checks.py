"""Checks that a GPU's physics, CUDA graphs and compiled code reproduce the CPU's results."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

import ensemble_rl
from benchmarks.task_list import build_task
from ensemble_rl.agents.on_policy import CPOAgent
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.envs.task_compilation import UNCOMPILED_STEPS, StageCompiler
from ensemble_rl.models.gaussian import compute_log_prob
from ensemble_rl.models.lstm import LstmState
from ensemble_rl.rollout.batches import Sequences, gather_minibatch
from ensemble_rl.rollout.relabeling import replay_sequences
from ensemble_rl.rollout.storage import Rollout, gather_rows
from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils.compilation import enable_compiler, is_compiler_enabled
from ensemble_rl.utils.cuda_graphs import CudaGraphs
from isaacgymenvs_tasks.tasks.state import load_state_dict, state_dict
from isaacgymenvs_tasks.tasks.task import Task
from tests.support.scripted_grasp import grasp_and_lift, place_cube

_NO_PROGRESS_BAR = "train.params.config.print_stats=False"
_NO_RANDOM_FORCES = "task.env.forceScale=0"
# A process captures its CUDA graphs in the third iteration, so the fourth replays them.
_ITERATIONS_TO_REPLAY = 4
_TOLERANCE = 1e-3


class CheckResult(NamedTuple):
    description: str
    passed: bool


def check_contacts(device: str) -> Iterator[CheckResult]:
    """Run the scripted grasp on Warp, and compare 20 steps of Reorientation with MuJoCo's."""
    settings = ("task.env.randomizeObjectDimensions=False", _NO_RANDOM_FORCES)
    task: Task = build_task("AllegroKukaRegrasping", "warp", device, 4, *settings)
    place_cube(task)
    *_, last_step = grasp_and_lift(task)
    yield CheckResult("the scripted grasp holds the cube", bool(last_step.episode["held"].all()))
    has_overflows = any(task.sim.take_overflows().values())
    yield CheckResult("the scripted grasp overflows no contact buffer", not has_overflows)

    tasks = _build_task_pair("AllegroKukaReorientation", device, 8, _NO_RANDOM_FORCES)
    error = float(_measure_qpos_error(*tasks, step_count=20).max())
    yield CheckResult(
        f"after 20 steps, Warp differs from MuJoCo by {error:.1e}", error < _TOLERANCE
    )


def check_task(name: str, device: str) -> Iterator[CheckResult]:
    """Compare Warp with MuJoCo and CUDA graphs with eager steps, then test random actions."""
    num_envs = 16
    # The median excludes environments with a reset or a push, whose random numbers vary by device.
    tasks = _build_task_pair(name, device, num_envs)
    error = float(_measure_qpos_error(*tasks, step_count=3).median())
    yield CheckResult(
        f"{name}: after 3 steps, Warp differs from MuJoCo by {error:.1e}", error < _TOLERANCE
    )

    def build_warp_task(use_graphs: bool) -> Task:
        settings = (f"task.env.cudaGraphs={use_graphs}", "task.env.episodeLength=4")
        return build_task(name, "warp", device, num_envs, *settings)

    graph_task = build_warp_task(use_graphs=True)
    eager_task = build_warp_task(use_graphs=False)
    actions = 2 * torch.rand(100, num_envs, graph_task.num_actions, device=device) - 1
    close_fraction = _measure_agreement(graph_task, eager_task, actions[:8])
    yield CheckResult(
        f"{name}: CUDA graphs and eager steps agree on {close_fraction:.1%} of the observations",
        close_fraction > 0.99,
    )

    eager_task.episode_length = len(actions)
    diverged_count = sum(int(eager_task.step(action).diverged.sum()) for action in actions)
    overflowed_buffers = [key for key, count in eager_task.sim.take_overflows().items() if count]
    yield CheckResult(
        f"{name}: random actions cause {diverged_count} divergences, "
        f"and overflow {', '.join(overflowed_buffers) or 'no buffer'}",
        not (diverged_count or overflowed_buffers),
    )


def check_compiled_task(name: str, device: str) -> Iterator[CheckResult]:
    """Compare replays of the compiled task code with eager steps from the same state."""
    num_envs = 16
    settings = ("task.env.cudaGraphs=False", "task.env.episodeLength=4")
    task: Task = build_task(name, "warp", device, num_envs, *settings)
    eager_task: Task = build_task(name, "warp", device, num_envs, *settings)
    enable_compiler()
    compiler = StageCompiler(task, is_enabled=True)
    task.wrap_stages(compiler.wrap)
    actions = 2 * torch.rand(UNCOMPILED_STEPS, num_envs, task.num_actions, device=device) - 1
    _collect_observations(task, actions)
    load_state_dict(eager_task, state_dict(task))
    close_fraction = _measure_agreement(task, eager_task, actions[:8])
    yield CheckResult(
        f"{name}: compiled and eager steps agree on {close_fraction:.1%} of the observations",
        close_fraction > 0.99 and torch.equal(task.normal(), eager_task.normal()),
    )
    yield CheckResult(
        f"{name}: the task code does not fall back to eager",
        compiler.is_enabled and is_compiler_enabled(),
    )


def check_learner(name: str, device: str) -> Iterator[CheckResult]:
    """Compare CPO's defaults on `device` with the same weights in eager fp32 on the CPU."""
    with tempfile.TemporaryDirectory() as train_directory:
        settings = (f"task={name}", "num_envs=48", f"train_dir={train_directory}", _NO_PROGRESS_BAR)
        agent = _build_cpo_agent(*settings, "experiment=device", "sim=warp", f"sim_device={device}")
        reference = _build_cpo_agent(
            *settings, "experiment=reference", "sim=mujoco", "rl_device=cpu", "precision=fp32"
        )
        for _ in range(_ITERATIONS_TO_REPLAY):
            agent.train_epoch()
        agent.writer.close()
        reference.writer.close()
    agent.collect()
    reference.model.load_state_dict(agent.model.state_dict())
    rollout = reference.rollout
    _copy_rollout_to_cpu(agent.rollout, rollout)

    starts = rollout.get_sequence_starts(reference.blocks.all_envs)
    policy_ids = rollout.get_behavior_policy(starts)
    ((rows, expected),) = replay_sequences(rollout, reference.model, starts, policy_ids)
    error = _compute_relative_error(gather_rows(rollout.means, rows), expected.mean)
    yield CheckResult(
        f"{name}: the rollout's action means differ from the CPU's by {error:.1e}", error < 0.02
    )

    sequences = agent.algorithm.normalize_targets(agent.algorithm.build_sequences(agent.rollout))
    cpu_sequences = Sequences(*(field.cpu() for field in sequences))
    error = _compute_relative_error(
        _compute_gradient(agent, sequences), _compute_gradient(reference, cpu_sequences)
    )
    yield CheckResult(f"{name}: CPO's gradient differs from the CPU's by {error:.1e}", error < 0.05)


def check_run(name: str, agent_name: str, device: str) -> Iterator[CheckResult]:
    """Train and resume a run on Warp, and evaluate it on Warp and on MuJoCo."""
    num_envs = 128
    horizon_length = 4
    episode_count = 16
    final_iteration = 2 * _ITERATIONS_TO_REPLAY
    warp_settings = ("sim=warp", f"sim_device={device}")
    mujoco_settings = ("sim=mujoco", "sim_device=cpu", "rl_device=cpu")
    with tempfile.TemporaryDirectory() as train_directory:
        for max_iterations in (_ITERATIONS_TO_REPLAY, final_iteration):
            run_directory = ensemble_rl.train(
                f"task={name}",
                f"train={agent_name}",
                f"num_envs={num_envs}",
                f"train_dir={train_directory}",
                _NO_PROGRESS_BAR,
                *warp_settings,
                f"train.params.config.horizon_length={horizon_length}",
                "task.env.episodeLength=10",
                experiment="run",
                resume=True,
                max_iterations=max_iterations,
            )
        frame_count = torch.load(run_directory / "nn/last.pth", weights_only=True)["frame"]
        evaluations = [
            ensemble_rl.evaluate(run_directory, *settings, episodes=episode_count)
            for settings in (warp_settings, mujoco_settings)
        ]
    yield CheckResult(
        f"{name}: {agent_name} trains, resumes, and evaluates on Warp and on MuJoCo",
        frame_count == final_iteration * horizon_length * num_envs
        and all(evaluation["episodes"] == episode_count for evaluation in evaluations),
    )


def check_capture_fallback(device: str) -> Iterator[CheckResult]:
    """Check that code whose capture fails gives its eager results, including random numbers."""
    faults: dict[str, Callable[[Tensor], object]] = {
        "a host read": lambda values: values.sum().item()
    }
    if device != "cpu":  # torch does not detect this call, so the driver aborts the capture.
        faults["a stream query"] = lambda _: torch.cuda.current_stream().query()
    for description, fault in faults.items():
        actual = _accumulate_noise(device, fault, use_graph=True)
        expected = _accumulate_noise(device, fault, use_graph=False)
        yield CheckResult(
            f"after {description} during capture, the function runs eagerly",
            torch.equal(actual, expected),
        )

    with mock.patch("warp.ScopedCapture", side_effect=RuntimeError("a simulated failure")):
        tasks = _build_task_pair("AllegroKukaReorientation", device, 8, _NO_RANDOM_FORCES)
    error = float(_measure_qpos_error(*tasks, step_count=5).max())
    yield CheckResult(
        f"after a failed capture, eager Warp differs from MuJoCo by {error:.1e}", error < _TOLERANCE
    )


def _build_task_pair(name: str, device: str, num_envs: int, *settings: str) -> tuple[Task, Task]:
    """Build a task on MuJoCo and on Warp, and copy the MuJoCo task's state to the Warp task.

    Equal seeds are not enough, because a GPU's generator produces different random numbers.
    """
    mujoco_task: Task = build_task(name, "mujoco", "cpu", num_envs, *settings)
    warp_task: Task = build_task(name, "warp", device, num_envs, *settings)
    state = {**state_dict(mujoco_task), "generator": warp_task.generator.get_state()}
    fp32_state = {key: value.float() for key, value in state.items() if value.is_floating_point()}
    load_state_dict(warp_task, {**state, **fp32_state})
    return mujoco_task, warp_task


def _measure_qpos_error(mujoco_task: Task, warp_task: Task, step_count: int) -> Tensor:
    """Apply the same random actions to both tasks, and return the largest `qpos` error [N]."""
    shape = (step_count, mujoco_task.num_envs, mujoco_task.num_actions)
    generator = torch.Generator().manual_seed(0)
    for actions in torch.rand(shape, generator=generator) - 0.5:
        mujoco_task.step(actions)
        warp_task.step(actions.to(warp_task.device))
    return (warp_task.sim.qpos.cpu() - mujoco_task.sim.qpos).abs().amax(1)


def _collect_observations(task: Task, actions: Tensor) -> Tensor:
    """Apply `actions` [steps, N, actions], and return the observations [steps, N, observations]."""
    return torch.stack([task.step(action).observation for action in actions])


def _measure_agreement(task: Task, reference: Task, actions: Tensor) -> float:
    """Apply `actions` to both tasks, and return the fraction of the observations that are close."""
    errors = _collect_observations(task, actions) - _collect_observations(reference, actions)
    # A GPU sums in no fixed order, and contacts can amplify that rounding error in a few values.
    return float((errors.abs() < _TOLERANCE).float().mean())


def _build_cpo_agent(*settings: str) -> CPOAgent:
    spec = resolve_run_spec(["train=CPO", *settings])
    env = create_env_factory(to_dict(spec.config), spec.hardware)(spec.num_envs, 0)
    agent = build_agent(spec, env)
    assert isinstance(agent, CPOAgent)
    agent.init_tensors()
    return agent


def _copy_rollout_to_cpu(source: Rollout, destination: Rollout) -> None:
    for name, buffer in vars(source).items():
        if isinstance(buffer, Tensor):
            setattr(destination, name, buffer.cpu())
    destination.states = LstmState(*(buffer.cpu().float() for buffer in source.states))


def _compute_gradient(agent: CPOAgent, sequences: Sequences) -> Tensor:
    """Return the flattened gradient of the loss, summed over the valid samples, on the CPU."""
    agent.model.zero_grad()
    batch = gather_minibatch(agent.rollout, sequences)
    prediction = agent.algorithm.predict(batch, sequences.policy)
    log_prob = compute_log_prob(batch.actions, prediction.mean, prediction.log_std)
    losses, _ = agent.algorithm.compute_loss(batch, prediction, log_prob)
    losses.backward(sequences.valid.float())
    gradients = []
    for name, parameter in agent.model.named_parameters():
        assert parameter.grad is not None, f"The parameter {name} has no gradient."
        gradients.append(parameter.grad.flatten())
    return torch.cat(gradients).cpu()


def _compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _accumulate_noise(device: str, fault: Callable[[Tensor], object], use_graph: bool) -> Tensor:
    """Return six results [6, 8] of a function that calls `fault` and uses two random generators.

    If `use_graph` is true, the function is wrapped for capture as a CUDA graph.
    """
    torch.manual_seed(0)
    generator = torch.Generator(device).manual_seed(0)
    total = torch.zeros(8, device=device)

    def add_noise() -> Tensor:
        fault(total)
        total.add_(torch.rand(8, device=device, generator=generator))
        return total + torch.rand(8, device=device)

    function = (
        CudaGraphs(torch.device(device), generator).wrap(add_noise) if use_graph else add_noise
    )
    return torch.stack([function() for _ in range(6)])
