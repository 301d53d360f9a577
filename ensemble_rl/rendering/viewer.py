"""Displays one environment in real time in MuJoCo's interactive viewer."""

from __future__ import annotations

import os
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from typing import Callable, Iterator

from ensemble_rl.errors import UserError
from ensemble_rl.rendering.render_target import RenderTarget
from ensemble_rl.rendering.render_worker import FREE_CAMERA_ID, apply_pose, select_camera
from ensemble_rl.rendering.video_recorder import convert_to_numpy

# The viewer's thread crashes if Python exits while it is still rendering.
_SHUTDOWN_DELAY_SECONDS = 0.3


class ViewerClosedError(Exception):
    """The user closed the viewer's window."""


def require_display() -> None:
    """Raise UserError on Linux if neither an X11 nor a Wayland display is configured."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise UserError(
            "headless=False needs a display. Without one: ensemble-rl eval RUN --video out.mp4"
        )


@contextmanager
def open_viewer(target: RenderTarget) -> Iterator[Callable[[], None]]:
    """Open the window, and yield a callback to run after each step.

    The callback displays the current pose and sleeps to match real time. It raises
    ViewerClosedError after the user closes the window.
    """
    model = target.model
    if model is None:
        raise UserError(
            "headless=False supports only MuJoCo tasks. Set +task.env.render_mode=human instead."
        )
    mujoco = import_module("mujoco")
    data = mujoco.MjData(model)
    camera_id = select_camera(model)
    last_frame_time = time.monotonic()
    with import_module("mujoco.viewer").launch_passive(model, data) as window:
        if camera_id != FREE_CAMERA_ID:
            window.cam.type = mujoco.mjtCamera.mjCAMERA_FIXED
            window.cam.fixedcamid = camera_id

        def update_window() -> None:
            nonlocal last_frame_time
            if not window.is_running():
                raise ViewerClosedError
            with window.lock():
                apply_pose(model, data, convert_to_numpy(target.capture_pose()))
            window.sync()
            time.sleep(max(0, last_frame_time + target.seconds_per_step - time.monotonic()))
            last_frame_time = time.monotonic()

        yield update_window
    time.sleep(_SHUTDOWN_DELAY_SECONDS)
