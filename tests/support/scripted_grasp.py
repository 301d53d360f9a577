"""A scripted controller that picks the 5 cm cube off the table, through the task's actions."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import mujoco
import numpy as np
import torch

from isaacgymenvs_tasks.tasks.allegro_kuka.one_arm import OneArm
from isaacgymenvs_tasks.tasks.task import Transition

ARM_START = OneArm.layout.initial_arm_angles
OPEN = [0, 0.3, 0.5, 0.4] * 3 + [1.5, 0.1, 0.1, 0.4]
CLOSED = [0, 1.1, 0.8, 0.6] * 3 + [1.5, 0.1, 0.9, 0.8]
# The cube's offset from the palm site when the fingers close, in the frame of the base.
GRIP_OFFSET = np.array([0.01, -0.055, -0.08])


def solve_inverse_kinematics(task: Any, arm: int, grip_position: np.ndarray) -> np.ndarray:
    """Return the arm angles [7] that grasp at `grip_position`, palm down as in `ARM_START`."""
    model = task.sim.model
    mount = task.layout.mounts[arm]
    joints = slice(23 * arm, 23 * arm + 7)
    cos = np.cos(mount.yaw)
    sin = np.sin(mount.yaw)
    palm_position = (
        grip_position - np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ GRIP_OFFSET
    )
    data = mujoco.MjData(model)
    data.qpos[joints] = ARM_START
    mujoco.mj_forward(model, data)
    palm = data.site(f"{mount.prefix}palm")
    axes = palm.xmat.reshape(3, 3).T.copy()
    jacobian = np.zeros((6, model.nv))
    for _ in range(50):
        mujoco.mj_forward(model, data)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], palm.id)
        rotation_error = np.cross(palm.xmat.reshape(3, 3).T, axes).sum(0) / 2
        error = np.concatenate((palm_position - palm.xpos, rotation_error))
        data.qpos[joints] += 0.5 * np.linalg.pinv(jacobian[:, joints]) @ error
    return data.qpos[joints].copy()


def place_cube(task: Any, x: float = 0.0) -> None:
    """Reset the task with open hands, and with the cube at rest on the table at `x`."""
    task.reset()
    robots = [*task.layout.initial_arm_angles, *OPEN] * len(task.layout.mounts)
    task.sim.qpos[:] = task.constant([*robots, x, 0, 0.555, 1, 0, 0, 0])
    task.sim.qvel[:] = 0
    if isinstance(task, OneArm):
        task.arm_targets[:] = task.constant(ARM_START)
    task.sim.refresh(task.zeros() == 0)


def compute_actions(task: Any, angles: Any, fingers: Sequence[float], arm: int = 0) -> torch.Tensor:
    """Return the actions that move `arm` to `angles` and `fingers`, and hold any other arm."""
    targets = np.array([[*task.layout.initial_arm_angles, *OPEN]] * len(task.layout.mounts))
    targets[arm] = *angles, *fingers
    lower, upper = task.sim.model.jnt_range[: targets.size].T
    action = task.constant((2 * (targets.ravel() - lower) / (upper - lower) - 1).tolist())
    actions = action.repeat(task.num_envs, 1)
    if isinstance(task, OneArm):
        actions[:, :7] = (task.constant(list(angles)) - task.arm_targets) / (10 / 60)
    return actions


def grasp_and_lift(
    task: Any, arm: int = 0, position: Sequence[float] | None = None
) -> Iterator[Transition]:
    """Yield each step's transition: 80 to reach down, 50 to close, 80 to rise and 40 to hold.

    It grasps at `position`, by default that of the first environment's object.
    """
    start = np.array(task.layout.initial_arm_angles)
    cube = position or task.sim.qpos[0, -7:-4].tolist()
    low, high = (
        solve_inverse_kinematics(task, arm, np.add(cube, (0, 0, rise))) for rise in (0, 0.28)
    )
    phases = ((start, low, OPEN, 80), (low, low, CLOSED, 50), (low, high, CLOSED, 80))
    for begin, end, fingers, steps in (*phases, (high, high, CLOSED, 40)):
        for step in range(1, steps + 1):
            eased = (1 - np.cos(np.pi * step / steps)) / 2
            yield task.step(compute_actions(task, begin + eased * (end - begin), fingers, arm))
