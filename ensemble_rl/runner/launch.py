"""Executes a `RunSpec`: claims the run directory, builds the environment, trains or evaluates."""

from __future__ import annotations

from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence, cast

from ensemble_rl.config.compose import get_text_argument
from ensemble_rl.envs.base import VecEnv
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.envs.mujoco_env import MujocoEnv
from ensemble_rl.errors import UserError
from ensemble_rl.metrics import tensorboard_writer, wandb_logger
from ensemble_rl.rendering.viewer import require_display
from ensemble_rl.runner import memory_check, play
from ensemble_rl.runner.builder import build_agent, build_player, require_loadable_checkpoint
from ensemble_rl.runner.run_recorder import RunRecorder
from ensemble_rl.runner.run_spec import RunSpec, resolve_run_spec
from ensemble_rl.runner.stored_arguments import restart_if_untrained
from ensemble_rl.runs import directory, untrained
from ensemble_rl.utils import distributed
from ensemble_rl.utils.processes import exit_if_signal_is_blocked

# Above this count, the simulator's memory is estimated from one environment before all are built.
_MAX_UNCHECKED_ENVS = 32768


class _ValidatedRun(NamedTuple):
    spec: RunSpec
    build_env: Callable[[int, int], VecEnv]


def prepare_run(arguments: Sequence[str], video: Path | None = None) -> Callable[[], Any]:
    """Validate a run, and return the function that executes it.

    That function trains and returns the run directory. With `test=True`, it evaluates and returns
    the scores.
    """
    run = _validate_run(restart_if_untrained(arguments))
    if video:
        play.check_video_path(video)
    return partial(_execute_run, run, video)


def _validate_run(arguments: Sequence[str]) -> _ValidatedRun:
    spec = resolve_run_spec(arguments)
    build_env = create_env_factory(spec.resolved_config, spec.hardware)
    if distributed.is_main_rank() and not spec.run_settings.test and _has_explicit_name(spec):
        directory.require_unlocked(spec.run_directory)
        if not spec.is_resumed:
            untrained.require_replaceable(spec.run_directory, spec.run_settings.resume)
    if spec.opens_viewer:
        require_display()
    if spec.run_settings.wandb_activate:
        wandb_logger.import_wandb()
    return _ValidatedRun(spec, build_env)


def _has_explicit_name(spec: RunSpec) -> bool:
    return bool(get_text_argument(spec.arguments, "experiment"))


def _execute_run(run: _ValidatedRun, video: Path | None) -> Path | dict[str, Any]:
    with ExitStack() as stack:
        if not run.spec.run_settings.test:
            run = _claim_run_directory(run, stack)
        spec = run.spec
        if distributed.is_main_rank():
            print(spec.format_summary(), flush=True)
        stack.enter_context(memory_check.translate_out_of_memory(spec))
        env = stack.enter_context(closing(_build_env(run)))
        env.set_env_state(spec.env_state)
        if spec.run_settings.test:
            return play.evaluate_player(spec, build_player(spec, env), video)
        _train_agent(spec, env)
    return spec.run_directory


def _claim_run_directory(run: _ValidatedRun, stack: ExitStack) -> _ValidatedRun:
    """Create the run directory. If another process has taken a generated name, use a new one."""
    is_claimed = distributed.is_main_rank() and stack.enter_context(
        directory.claim_directory(run.spec.run_directory)
    )
    if _has_explicit_name(run.spec) or distributed.broadcast_object(is_claimed):
        return run
    renamed_run = _validate_run(run.spec.arguments)
    if renamed_run.spec.run_directory == run.spec.run_directory:  # Another key sets the name.
        return run
    return _claim_run_directory(renamed_run, stack)


def _build_env(run: _ValidatedRun) -> VecEnv:
    spec, build_env = run
    if spec.hardware.sim == "mujoco" and spec.num_envs > _MAX_UNCHECKED_ENVS:
        with closing(cast(MujocoEnv, build_env(1, spec.seed))) as single_env:
            simulator_bytes = spec.num_envs * single_env.task.sim.bytes_per_env()
            memory_check.require_free_memory(spec, single_env.get_env_info(), simulator_bytes)
    with exit_if_signal_is_blocked() if spec.hardware.sim == "warp" else nullcontext():
        return build_env(spec.num_envs, distributed.get_rank_seed(spec.seed))


def _train_agent(spec: RunSpec, env: VecEnv) -> None:
    memory_check.require_free_memory(spec, env.get_env_info())
    if spec.run_settings.capture_video:
        env.get_render_target(0)  # Raises if the task cannot be rendered.
    require_loadable_checkpoint(spec, env)
    frames = distributed.gather_objects(spec.checkpoint and spec.checkpoint["frame"])
    if len(set(frames)) > 1:
        raise UserError(
            f"The ranks read different checkpoints, at frames {frames}. "
            f"All nodes must share train_dir={spec.run_settings.train_dir}."
        )

    is_main_rank = distributed.is_main_rank()
    with ExitStack() as stack:
        recorder = stack.enter_context(RunRecorder(spec)) if is_main_rank else None
        agent = build_agent(spec, env)
        stack.callback(tensorboard_writer.close_without_flush, agent.writer)
        if spec.is_resumed and agent.is_finished:
            if is_main_rank:
                print(
                    "This run has finished, and its files and settings are unchanged. "
                    "Raise max_frames or max_iterations to continue it."
                )
            return
        if recorder:
            recorder.observe_agent(agent)
        if spec.run_settings.capture_video and is_main_rank:
            agent.enable_video_logging(
                spec.run_settings.capture_video_freq, spec.run_settings.capture_video_len
            )
        agent.train()
        agent.writer.flush()
