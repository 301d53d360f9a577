"""A KUKA iiwa 7 carrying a right Allegro hand.

Joint frames, limits and masses are those published with IsaacGymEnvs. Each capsule fills its
link's bounding box.
"""

from __future__ import annotations

from math import pi, radians
from typing import NamedTuple

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import allegro_hand, collision
from isaacgymenvs_tasks.robots.links import (
    ORIGIN,
    Drive,
    Inertial,
    Link,
    Vector,
    add_link,
    euler_to_quaternion,
    set_inertia,
)

NUM_ARM_JOINTS = 7
NUM_JOINTS = NUM_ARM_JOINTS + allegro_hand.NUM_JOINTS
FINGERS = allegro_hand.FINGERS

STIFFNESS = 40.0
DAMPING = 5.0
ARM_EFFORT = 300.0
FINGER_EFFORT = 0.35
ARM_SPEED_LIMIT = 10.0
FINGER_SPEED_LIMIT = allegro_hand.SPEED_LIMIT

_ORANGE = (0.95, 0.45, 0.1, 1.0)
_GRAY = (0.75, 0.75, 0.78, 1.0)


class Mount(NamedTuple):
    """The base pose of one robot."""

    position: Vector
    yaw: float = 0.0
    prefix: str = ""
    """The prefix of the robot's element names, which distinguishes the robots of a scene."""


def _to_limits(degrees: float) -> tuple[float, float]:
    return -radians(degrees), radians(degrees)


# fmt: off
_ARM = (
    (Link((0, 0, 0.15), ORIGIN, _to_limits(170),
          ((0, 0, 0.06), (0, -0.04, 0.19), 0.068)),
     Inertial(3.4525, (0, -0.03, 0.12), (0.02183, 0.007703, 0.02083))),
    (Link((0, 0, 0.19), (pi / 2, 0, pi), _to_limits(120),
          ((0, 0, 0.04), (0, 0.15, 0), 0.068)),
     Inertial(3.4821, (0.0003, 0.059, 0.042), (0.02076, 0.02179, 0.00779))),
    (Link((0, 0.21, 0), (pi / 2, 0, pi), _to_limits(170),
          ((0, 0, 0), (0, 0.04, 0.19), 0.068)),
     Inertial(4.05623, (0, 0.03, 0.13), (0.03204, 0.00972, 0.03042))),
    (Link((0, 0, 0.19), (pi / 2, 0, 0), _to_limits(120),
          ((0, 0, 0.04), (0, 0.15, 0), 0.068)),
     Inertial(3.4822, (0, 0.067, 0.034), (0.02178, 0.02075, 0.007785))),
    (Link((0, 0.21, 0), (-pi / 2, pi, 0), _to_limits(170),
          ((0, 0, 0), (0, 0.03, 0.17), 0.068)),
     Inertial(2.1633, (0.0001, 0.021, 0.076), (0.01287, 0.005708, 0.01112))),
    (Link((0, 0.0607, 0.19), (pi / 2, 0, 0), _to_limits(120),
          ((0, -0.02, 0.0607), (0, 0.025, 0.0607), 0.066)),
     Inertial(2.3466, (0, 0.0006, 0.0004), (0.006509, 0.006259, 0.004527))),
    (Link((0, 0.081, 0.0607), (-pi / 2, pi, 0), _to_limits(175),
          ((0, 0, 0.02), (0, 0, 0.04), 0.054)),
     Inertial(3.129, (0, 0, 0.02), (0.01464, 0.01465, 0.002872))),
)
# fmt: on

_HAND = allegro_hand.HandParameters(
    palm_position=(0.008219, -0.02063, 0.08086),
    finger=(
        Inertial(0.005),
        Inertial(0.125164, (0.027, 0, 0)),
        Inertial(0.131691, (0.039, 0, 0)),
        Inertial(0.0211922, (0.029, 0, 0)),
    ),
    thumb=(Inertial(0.1),) * 4,
)


def add_kuka_allegro(
    spec: mujoco.MjSpec, mount: Mount, robot_index: int, finger_drive: Drive
) -> None:
    """Add the gravity-compensated robot with its 23 drives: the arm, then each of `FINGERS`.

    Its sites are `wrist` (the frame of link 7), `palm`, and `<finger>_tip`. It collides with the
    robots that have a different `robot_index`.
    """
    spec.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        pos=np.add(mount.position, (0, 0, 0.079)),
        size=(0.104, 0.079, 0),
        rgba=_GRAY,
        **collision.VISUAL,
    )
    prefix = mount.prefix
    body = spec.worldbody.add_body(
        name=f"{prefix}base", pos=mount.position, quat=euler_to_quaternion((0, 0, mount.yaw))
    )
    drive = Drive(STIFFNESS, DAMPING, ARM_EFFORT)
    for index, (link, inertial) in enumerate(_ARM):
        # The first link only rotates about the vertical, and needs no collisions.
        masks = (
            collision.add_robot_masks(robot_index, collision.ROBOT) if index else collision.VISUAL
        )
        color = _GRAY if index % 2 == 0 else _ORANGE
        name = f"{prefix}arm_{index + 1}"
        body = add_link(spec, body, name, link, inertial, drive, masks, color)
    body.add_site(name=f"{prefix}wrist")
    body.add_site(name=f"{prefix}palm", pos=(0, -0.02, 0.16))
    flange = body.add_body(name=f"{prefix}flange", pos=(0, 0, 0.071))
    set_inertia(flange, 0.1 + allegro_hand.MOUNT_MASS, ORIGIN, (1.1e-3,) * 3)
    allegro_hand.attach_allegro_hand(spec, flange, _HAND, finger_drive, prefix, robot_index)
