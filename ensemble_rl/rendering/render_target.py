"""The source of a video or of the viewer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NamedTuple

if TYPE_CHECKING:
    from mujoco import MjModel

POSE_FIELDS = ("qpos", "mocap_pos", "mocap_quat")
"""The fields of MjData that determine the position of every body."""


class RenderTarget(NamedTuple):
    """One environment. Capturing a pose is cheap, so rendering can be deferred."""

    model: MjModel | None
    """None if the environment renders its own frames."""
    seconds_per_step: float
    capture_pose: Callable[[], Any]
    """Returns copies of MjData or MjModel fields by name, which may be tensors on a GPU. If `model`
    is None, returns an RGB frame [height, width, 3]."""
