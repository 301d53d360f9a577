"""Evaluates a checkpoint, optionally with a video recording or the viewer."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable

from ensemble_rl.agents.player import LeaderPlayer
from ensemble_rl.errors import UserError
from ensemble_rl.metrics.divergence_monitor import DivergenceMonitor
from ensemble_rl.rendering.render_worker import VIDEO_SIZES
from ensemble_rl.rendering.video_recorder import VideoRecorder
from ensemble_rl.rendering.viewer import ViewerClosedError, open_viewer
from ensemble_rl.runner.run_spec import RunSpec
from ensemble_rl.utils.files import write_atomically

_MAX_VIDEO_SECONDS = 20


def check_video_path(video: Path) -> None:
    if video.suffix.lower() not in VIDEO_SIZES:
        raise UserError(f"--video {video} must end in {' or '.join(VIDEO_SIZES)}.")
    if video.is_dir() or not video.parent.is_dir():
        raise UserError(f"--video {video} must be a file in a directory that exists.")


def evaluate_player(spec: RunSpec, player: LeaderPlayer, video: Path | None) -> dict[str, Any]:
    """Print and return the scores. They are empty if the viewer closes before the last episode."""
    env = player.env
    task = spec.run_settings.task
    # Isaac Gym and Gymnasium open their own windows.
    is_interactive = not spec.run_settings.headless or task.env.get("render_mode") == "human"
    recorder = None
    if video:
        render_target = env.get_render_target(0)
        max_steps = round(_MAX_VIDEO_SECONDS / render_target.seconds_per_step)
        recorder = VideoRecorder(render_target, video.suffix.lower(), max_steps)
    try:
        with ExitStack() as stack:
            step_callbacks: list[Callable[[], None]] = []
            if spec.opens_viewer:
                step_callbacks.append(stack.enter_context(open_viewer(env.get_render_target(0))))
            if recorder:
                step_callbacks.append(recorder.record_step)
            evaluation = player.run(step_callbacks, task.metric, is_interactive)
    except ViewerClosedError:
        return {}

    print(evaluation)
    print(evaluation.format_score(task.metric))
    DivergenceMonitor().check_overflows(env)
    if video and recorder:
        write_atomically(video, recorder.encode_video())
        print(f"Wrote {video}")
    return {
        **evaluation.summarize(),
        "metric": task.metric,
        "metric_value": evaluation.compute_mean(task.metric),
        "policy": player.policy,
        "actions": "mean" if player.is_deterministic else "sampled",
        "task": task.display_name,
        "sim": spec.hardware.sim,
        "seed": spec.seed,
        "checkpoint": str(spec.checkpoint_path),
    }
