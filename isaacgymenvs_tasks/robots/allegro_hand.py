"""A right Allegro hand, from capsules and a box, on a stand or on an arm.

Joint frames, limits and masses are those published with IsaacGymEnvs. Each primitive fills its
link's bounding box. The published finger inertias are not all positive definite, so they follow
from the primitives.
"""

from __future__ import annotations

from math import pi, radians
from typing import NamedTuple, Sequence

import mujoco

from isaacgymenvs_tasks.robots import collision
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

NUM_JOINTS = 16
FINGERS = ("index", "middle", "ring", "thumb")
MOUNT_MASS = 0.05
SPEED_LIMIT = 6.283
DRIVE = Drive(stiffness=3.0, damping=0.1, effort=0.5, armature=0.001)
"""The drive of the standalone hand."""

_BLACK = (0.15, 0.15, 0.17, 1.0)
_WHITE = (0.95, 0.95, 0.9, 1.0)


class HandParameters(NamedTuple):
    """The parameters that differ between the two published descriptions of the hand."""

    palm_position: Vector
    """The position is in the mount's frame."""
    finger: Sequence[Inertial]
    thumb: Sequence[Inertial]


_STANDALONE = HandParameters(
    palm_position=(-0.008219, -0.02063, 0.08086),
    # Each last link carries a touch sensor of 21 g.
    finger=[Inertial(mass) for mass in (0.0119, 0.065, 0.0355, 0.0096 + 0.021)],
    thumb=[Inertial(mass) for mass in (0.0176, 0.0119, 0.038, 0.0388 + 0.021)],
)

_FLEXION = (-0.27924, 1.72783)
_FINGER_ROOTS = {  # position in the palm frame, and splay
    "index": ((0.05143, -0.03632, -0.0113), radians(-5)),
    "middle": ((0.05374, 0.00878, -0.0113), 0.0),
    "ring": ((0.05143, 0.05387, -0.0113), radians(5)),
}
# fmt: off
_PHALANGES = (
    Link(ORIGIN, (pi, -pi / 2, pi / 2), _FLEXION, ((0.004, -0.002, 0), (0.05, -0.002, 0), 0.013)),
    Link((0.054, 0, 0), ORIGIN, _FLEXION, ((0.006, -0.002, 0), (0.034, -0.002, 0), 0.013)),
    Link((0.0384, 0, 0), ORIGIN, _FLEXION, ((0.006, 0, 0), (0.025, 0, 0), 0.012)),
)
_THUMB = (
    Link((-0.03675, -0.00813, -0.0295), (-pi / 2, -pi / 2, radians(85)), (0.27924, 1.57075), None),
    Link((0.005, 0, 0), (pi / 2, 0, 0), (-0.3316, 1.15188), ((0, 0, 0.02), (0, 0, 0.049), 0.013)),
    Link((0, 0, 0.0554), (pi, -pi / 2, 0), _FLEXION,
         ((0.004, -0.002, 0), (0.045, -0.002, 0), 0.013)),
    Link((0.0514, 0, 0), ORIGIN, (-0.27924, 1.76273),
         ((0.002, -0.002, 0), (0.04, -0.002, 0), 0.012)),
)
# fmt: on


def add_allegro_hand(spec: mujoco.MjSpec, position: Vector) -> None:
    """Add the standalone hand: gravity-compensated, palm up, fingers toward -y and tilted down."""
    mount = spec.worldbody.add_body(
        name="mount", pos=position, quat=euler_to_quaternion((pi, 0.47 * pi, pi / 4), "yxz")
    )
    set_inertia(mount, MOUNT_MASS, ORIGIN, (1e-4,) * 3)
    mount.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CYLINDER,
        fromto=(0, 0, 0, 0, 0, 0.023),
        size=(0.038, 0, 0),
        rgba=(0.75, 0.75, 0.78, 1),
        **collision.VISUAL,
    )
    attach_allegro_hand(spec, mount, _STANDALONE, DRIVE)
    for part, finger in enumerate(FINGERS, start=1):  # The arm's hand has no such sensors.
        start = 0.055 if finger == "thumb" else 0.04
        spec.body(f"{finger}_3").add_geom(
            name=f"{finger}_sensor",
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            fromto=(start, 0.002, 0, start + 0.014, 0.007, 0),
            size=(0.008, 0, 0),
            rgba=(0.2, 0.6, 0.35, 1),
            **collision.get_part_masks(part),
        )


def attach_allegro_hand(
    spec: mujoco.MjSpec,
    mount: mujoco.MjsBody,
    parameters: HandParameters,
    drive: Drive,
    prefix: str = "",
    robot_index: int = 0,
) -> None:
    """Add the palm, four drives for each of `FINGERS`, and the sites `<finger>_tip`.

    The hand collides with the robots that have a different `robot_index`.
    """
    palm = mount.add_body(
        name=f"{prefix}palm",
        pos=parameters.palm_position,
        quat=euler_to_quaternion((0, -pi / 2, pi / 4)),
    )
    set_inertia(palm, 0.4154, ORIGIN, (5.3e-4, 4.0e-4, 8.2e-4))
    palm.add_geom(
        name=f"{prefix}palm",
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=(-0.0078, 0.0088, -0.0205),
        size=(0.0501, 0.0587, 0.0205),
        rgba=_BLACK,
        **collision.add_robot_masks(robot_index, collision.get_part_masks(0)),
    )
    for part, finger in enumerate(FINGERS, start=1):
        body = palm
        inertials = parameters.thumb if finger == "thumb" else parameters.finger
        for index, (link, inertial) in enumerate(zip(_get_finger_links(finger), inertials)):
            # Only distal links collide with the palm and other fingers. The thumb's third link
            # is excluded, because the corner of the palm's box would block its motion.
            is_distal = index >= (3 if finger == "thumb" else 2)
            part_masks = collision.get_part_masks(part) if is_distal else collision.ROBOT
            masks = collision.add_robot_masks(robot_index, part_masks)
            color = _WHITE if index == 3 else _BLACK
            name = f"{prefix}{finger}_{index}"
            body = add_link(spec, body, name, link, inertial, drive, masks, color)
        tip = (0.06 if finger == "thumb" else 0.05, 0.005, 0)
        body.add_site(name=f"{prefix}{finger}_tip", pos=tip)


def _get_finger_links(finger: str) -> Sequence[Link]:
    if finger == "thumb":
        return _THUMB
    root, splay = _FINGER_ROOTS[finger]
    return (Link(root, (pi, -pi / 2, splay), (-0.55849, 0.55849), None), *_PHALANGES)
