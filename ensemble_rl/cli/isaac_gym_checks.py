"""Checks the adapter's assumptions on a running task of isaacgymenvs."""

from __future__ import annotations

from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Iterable, Iterator, NamedTuple, Sequence

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor

from ensemble_rl.algorithms.optimization import SKIPPED_STEPS_TAG
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.isaac_gym.env import IsaacGymEnv
from ensemble_rl.envs.isaac_gym.factory import create_isaac_gym_factory
from ensemble_rl.errors import DivergenceError
from ensemble_rl.runner.builder import build_agent, build_player
from ensemble_rl.runner.run_spec import RunSpec, resolve_run_spec

_EPISODE_LENGTH = 12
# More successes than a task can reach in _EPISODE_LENGTH steps, and too few to end an episode.
_INJECTED_SUCCESS_COUNT = 20
_DEFAULT_OVERRIDES = [
    "sim=isaacgym",
    "train=CPO",
    "num_envs=96",
    "max_iterations=2",
    "train.params.config.print_stats=False",
]


class CheckResult(NamedTuple):
    assumption: str
    passed: bool
    failure_message: str


def check_task(overrides: Sequence[str]) -> bool:
    """Step and train one task, print the result of each check, and return whether all passed."""
    with TemporaryDirectory() as directory:
        spec = resolve_run_spec(
            [*_DEFAULT_OVERRIDES, *overrides, f"train_dir={directory}", "experiment=check"]
        )
        env = create_isaac_gym_factory(to_dict(spec.config))(spec.num_envs, spec.seed)
        with closing(env):
            env.task.max_episode_length = _EPISODE_LENGTH
            stepping_passed = _print_results(_check_stepping(env, spec.hardware.rl_device))
            training_passed = _print_results(_check_training(env, spec))
        return stepping_passed and training_passed


def _print_results(results: Iterable[CheckResult]) -> bool:
    """Print each result as soon as it is available, and return whether all passed."""
    all_passed = True
    for result in results:
        if result.passed:
            print(f"  ok    {result.assumption}")
        else:
            print(f"  FAIL  {result.assumption}\n        {result.failure_message}")
            all_passed = False
    return all_passed


def _check_stepping(env: IsaacGymEnv, rl_device: str) -> Iterator[CheckResult]:
    task = env.task
    actions = torch.zeros(task.num_envs, task.num_acts, device=rl_device)
    env.step(actions)
    env.step(actions)
    env.reset()
    yield CheckResult(
        "setting reset_buf resets an environment",
        bool((task.progress_buf <= 1).all()),
        "Training and evaluation start in the middle of an episode.",
    )

    steps = [_record_random_step(env, actions) for _ in range(3 * _EPISODE_LENGTH)]
    trajectory = {name: torch.stack([step[name].cpu() for step in steps]) for name in steps[0]}
    dones = trajectory["dones"]  # [steps, N]
    progress = trajectory["progress"]  # [steps, N]
    yield CheckResult(
        "observations and rewards are finite, and not constant",
        bool(trajectory["is_finite"].all() and trajectory["observations"].std(0).max() > 0),
        "The physics is not running. Look above for messages from PhysX.",
    )
    is_reset_in_time = bool(dones.any() and (progress[1:][dones[:-1]] <= 1).all())
    yield CheckResult(
        f"the reset happens in the {'step after' if env.resets_late else 'same step as'} done",
        is_reset_in_time and bool((progress[dones] > 0).any()) == env.resets_late,
        "The wrong transitions are excluded from training.",
    )
    if env.resets_late:
        yield CheckResult(
            "extras['time_outs'] marks the episodes that reach max_episode_length",
            torch.equal(trajectory["time_outs"], dones & (progress >= _EPISODE_LENGTH - 1)),
            "Values are bootstrapped in the wrong episodes.",
        )
    if "successes" in trajectory:
        retained = trajectory["successes"] >= _INJECTED_SUCCESS_COUNT
        invalid = trajectory["invalid"]
        yield CheckResult(
            "successes persist until the reset, which clears them",
            bool(retained[dones & ~invalid].all() and not retained[invalid].any()),
            "The logged task/successes is incorrect.",
        )


def _record_random_step(env: IsaacGymEnv, action_buffer: Tensor) -> dict[str, Tensor]:
    """Step with uniform random actions, and return the values that the checks read."""
    task = env.task
    if env.counts_successes:
        task.successes.fill_(_INJECTED_SUCCESS_COUNT)
    observations, rewards, dones, info = env.step(action_buffer.uniform_(-1, 1))
    return {
        **info["episode"],
        "observations": observations,
        "is_finite": observations.isfinite().all() & rewards.isfinite().all(),
        "dones": dones,
        "invalid": info["invalid"],
        "progress": task.progress_buf.clone(),
        "time_outs": task.extras["time_outs"] != 0,
    }


def _check_training(env: IsaacGymEnv, spec: RunSpec) -> Iterator[CheckResult]:
    agent = build_agent(spec, env)
    with suppress(DivergenceError):  # The check below reports it.
        agent.train()
    # The log is read instead of `agent.optimizer.state`, which CAPO's stacked Adam does not use.
    log = EventAccumulator(agent.summaries_dir).Reload()
    step_count = max(_read_scalars(log, "info/optimiser_steps"), default=0)
    skipped_fraction = max(_read_scalars(log, SKIPPED_STEPS_TAG), default=0)
    valid_count = int(agent.rollout.valid.sum())
    settings = spec.agent_settings
    yield CheckResult(
        f"{spec.run_settings.train.name} trains on {settings.device} in {settings.precision}",
        step_count > 0 and skipped_fraction == 0 and valid_count > 0,
        f"The last rollout has {valid_count} valid transitions. Of {step_count:.0f} optimizer "
        f"steps, up to {skipped_fraction:.0%} per iteration had a non-finite gradient.",
    )

    state = env.get_env_state()
    if isinstance(state, dict) and "success_tolerance" in state:
        saved_tolerance = state["success_tolerance"] / 2
        checkpoint_stem = Path(agent.nn_dir, "tolerance_check")
        env.task.success_tolerance = saved_tolerance
        agent.save(str(checkpoint_stem))
        env.task.success_tolerance = 2 * saved_tolerance
        build_player(spec, env).restore(f"{checkpoint_stem}.pth")
        yield CheckResult(
            "a checkpoint restores the success tolerance",
            env.task.success_tolerance == saved_tolerance,
            "A run that starts from a checkpoint restarts its curriculum.",
        )


def _read_scalars(log: EventAccumulator, tag: str) -> list[float]:
    """Return the logged values of `tag`, which is an empty list if the agent does not log it."""
    return [event.value for event in log.Scalars(tag)] if tag in log.Tags()["scalars"] else []
