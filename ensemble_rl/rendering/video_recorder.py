"""Records the poses of one environment, and encodes them as a video."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from ensemble_rl.errors import RunError
from ensemble_rl.rendering import render_worker
from ensemble_rl.rendering.render_target import RenderTarget

_TARGET_FRAME_RATES = {".mp4": 30, ".gif": 17}
# Values of MUJOCO_GL to try: headless on a GPU, headless in software, then MuJoCo's default.
_GL_BACKENDS = ("egl", "osmesa", "") if sys.platform == "linux" else ("",)


class VideoRecorder:
    """Records `max_steps` steps of `target`, subsampled to the frame rate of format `suffix`."""

    def __init__(self, target: RenderTarget, suffix: str, max_steps: int) -> None:
        self._target = target
        self._suffix = suffix
        self._max_steps = max_steps
        self._stride = max(1, round(1 / (target.seconds_per_step * _TARGET_FRAME_RATES[suffix])))
        self._step_count = 0
        self._poses: list[Any] = []

    @property
    def is_complete(self) -> bool:
        return self._step_count >= self._max_steps

    def record_step(self) -> None:
        """Count one environment step, and capture the pose if a frame is due."""
        if self.is_complete:
            return
        if self._step_count % self._stride == 0:
            self._poses.append(self._target.capture_pose())
        self._step_count += 1

    def encode_video(self) -> bytes:
        """Render the poses in a subprocess, and return the content of the video file.

        Raises RunError if every OpenGL backend fails.
        """
        frame_rate = 1 / (self._stride * self._target.seconds_per_step)
        recording = (self._target.model, convert_to_numpy(self._poses), frame_rate)
        requested_backend = os.environ.get("MUJOCO_GL")
        with TemporaryDirectory() as directory:
            recording_path = Path(directory, "recording.pickle")
            video_path = Path(directory, f"video{self._suffix}")
            recording_path.write_bytes(pickle.dumps(recording))
            for backend in [requested_backend] if requested_backend else _GL_BACKENDS:
                result = subprocess.run(
                    [sys.executable, render_worker.__file__, recording_path, video_path],
                    env={**os.environ, "MUJOCO_GL": backend},
                    capture_output=True,
                    text=True,
                    start_new_session=True,  # The terminal's Ctrl-C must not reach the worker.
                )
                if result.returncode == 0:
                    return video_path.read_bytes()
        error_lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        raise RunError(
            "Cannot render a video. Rendering needs EGL or OSMesa: on Debian or Ubuntu, install "
            f"libosmesa6. The last attempt, with MUJOCO_GL={backend!r}, failed: {error_lines[-1]}"
        )


def convert_to_numpy(poses: Any) -> Any:
    """Convert the tensors in nested lists and dictionaries to NumPy arrays."""
    if isinstance(poses, list):
        return list(map(convert_to_numpy, poses))
    if isinstance(poses, dict):
        return {name: convert_to_numpy(values) for name, values in poses.items()}
    return poses.cpu().numpy() if isinstance(poses, Tensor) else poses
