"""A Franka Emika Panda with its gripper, from capsules, cylinders and boxes.

Joint frames and limits are those published with IsaacGymEnvs. That description has no masses, so
the inertial parameters are franka_ros's, whose arm Gaz, Cognetti, Oliva, Robuffo Giordano and
De Luca identified. The shapes only approximate the robot's shell.
"""

from __future__ import annotations

from math import pi
from typing import NamedTuple, Sequence

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.drives import add_position_drive
from isaacgymenvs_tasks.robots.links import ORIGIN, Vector

NUM_ARM_JOINTS = 7
NUM_JOINTS = 9
ARM_EFFORTS = (87.0,) * 4 + (12.0,) * 3
ARM_SPEED_LIMITS = (2.175,) * 4 + (2.61,) * 3
# The original has none. Without it, a contact or a saturated motor accelerates the light wrist to
# 20 times its speed limit within one control step.
_ARM_ARMATURE = 0.1

FINGER_TRAVEL = 0.04
FINGER_SPEED_LIMIT = 0.2
_FINGER_STIFFNESS = 5000.0
_FINGER_DAMPING = 100.0
_FINGER_EFFORT = 200.0
# The stiffness of MuJoCo's contacts and limits is proportional to mass. Without armature, the
# drive would push a 15 g finger through a cube.
_FINGER_ARMATURE = 1.0

_WHITE = (0.95, 0.95, 0.95, 1.0)
_GRAY = (0.6, 0.62, 0.65, 1.0)
_BLACK = (0.12, 0.12, 0.13, 1.0)
# The only self-collisions are those of the wrist and the gripper with the robot's column.
_COLUMN = collision.get_part_masks(0)
_WRIST = collision.get_part_masks(1)


class _Inertia(NamedTuple):
    mass: float
    center: Vector
    tensor: tuple[float, ...]
    """The order is xx, yy, zz, xy, xz, yz, about the center of mass."""


class _Rod(NamedTuple):
    start: Vector
    end: Vector
    radius: float


class _Link(NamedTuple):
    """A body on a hinge about its own z axis, rolled about its parent's x axis."""

    position: Vector
    roll: float
    limits: tuple[float, float]
    inertia: _Inertia
    masks: dict[str, int]
    shell: tuple[_Rod, ...]
    """The white capsules."""
    seam: _Rod
    """A dark, visual-only cylinder at the joint."""


_WIDE_LIMITS = (-2.8973, 2.8973)
# fmt: off
_ARM = (
    _Link((0, 0, 0.333), 0, _WIDE_LIMITS,
          _Inertia(4.970684, (0.003875, 0.002081, -0.04762),
                   (0.70337, 0.70661, 0.009117, -0.000139, 0.006772, 0.019169)),
          _COLUMN,
          (_Rod((0, 0, -0.17), (0, -0.045, -0.02), 0.055), _Rod(ORIGIN, (0, -0.07, 0), 0.056)),
          _Rod((0, 0, -0.196), (0, 0, -0.186), 0.059)),
    _Link(ORIGIN, -pi / 2, (-1.7628, 1.7628),
          _Inertia(0.646926, (-0.003141, -0.02872, 0.003495),
                   (0.007962, 0.02811, 0.025995, -0.003925, 0.010254, 0.000704)),
          _COLUMN,
          (_Rod(ORIGIN, (0, 0, 0.07), 0.056), _Rod((0, -0.02, 0.045), (0, -0.18, 0), 0.055)),
          _Rod((0, 0, -0.005), (0, 0, 0.005), 0.058)),
    _Link((0, -0.316, 0), pi / 2, _WIDE_LIMITS,
          _Inertia(3.228604, (0.027518, 0.039252, -0.066502),
                   (0.037242, 0.036155, 0.01083, -0.004761, -0.011396, -0.012805)),
          _COLUMN,
          (_Rod((0, 0, -0.11), (0.0825, 0.045, 0), 0.054),
           _Rod((0.0825, 0, 0), (0.0825, 0.055, 0), 0.055)),
          _Rod((0, 0, -0.13), (0, 0, -0.12), 0.058)),
    _Link((0.0825, 0, 0), pi / 2, (-3.0718, -0.0698),
          _Inertia(3.587895, (-0.05317, 0.104419, 0.027454),
                   (0.025853, 0.019552, 0.028323, 0.007796, -0.001332, 0.008641)),
          collision.ROBOT,
          (_Rod(ORIGIN, (0, 0, 0.055), 0.055), _Rod((0, 0, 0.045), (-0.0825, 0.11, 0), 0.054)),
          _Rod((0, 0, -0.005), (0, 0, 0.005), 0.057)),
    _Link((-0.0825, 0.384, 0), -pi / 2, _WIDE_LIMITS,
          _Inertia(1.225946, (-0.011953, 0.041065, -0.038437),
                   (0.035549, 0.029474, 0.008627, -0.002117, -0.004037, 0.000229)),
          collision.ROBOT,
          (_Rod((0, 0, -0.25), (0, 0.01, -0.2), 0.054),
           _Rod((0, 0.03, -0.19), (0, 0.085, 0), 0.034),
           _Rod((0, 0.03, 0), (0, 0.075, 0), 0.048)),
          _Rod((0, 0, -0.266), (0, 0, -0.256), 0.057)),
    _Link(ORIGIN, pi / 2, (-0.0175, 3.7525),
          _Inertia(1.666555, (0.060149, -0.014117, -0.010517),
                   (0.001964, 0.004354, 0.005433, 0.000109, -0.001158, 0.000341)),
          _WRIST,
          (_Rod((0, 0, 0.005), (0.08, 0, 0), 0.046),
           _Rod((0.088, 0.035, 0), (0.088, -0.04, 0), 0.044)),
          _Rod((0, 0, -0.03), (0, 0, -0.02), 0.05)),
    _Link((0.088, 0, 0), pi / 2, _WIDE_LIMITS,
          _Inertia(0.735522, (0.010517, -0.004252, 0.061597),
                   (0.012516, 0.010027, 0.004815, -0.000428, -0.001196, -0.000741)),
          _WRIST,
          (_Rod((0, 0, 0.06), (0, 0, 0.08), 0.043),),
          _Rod((0, 0, 0.048), (0, 0, 0.056), 0.046)),
)
# fmt: on
_HAND = _Inertia(0.73, (-0.01, 0, 0.03), (0.001, 0.0025, 0.0017, 0, 0, 0))
_FINGER = _Inertia(0.015, ORIGIN, (2.375e-6, 2.375e-6, 7.5e-7, 0, 0, 0))


def add_franka(spec: mujoco.MjSpec, position: Vector) -> None:
    """Add the gravity-compensated robot with seven torque motors, then two finger drives.

    Its sites are `hand`, `grip`, `left_tip` and `right_tip`, all with the hand's axes.
    """
    base = spec.worldbody.add_body(name="base", pos=position)
    _add_box(base, (-0.06, 0, 0.03), (0.085, 0.07, 0.03), _WHITE, _COLUMN)
    _add_rod(base, _Rod(ORIGIN, (0, 0, 0.03), 0.075), _GRAY, collision.VISUAL, is_capsule=False)
    _add_rod(base, _Rod((0, 0, 0.065), (0, 0, 0.11), 0.062), _WHITE, _COLUMN)

    body = base
    for index, link in enumerate(_ARM, start=1):
        name = f"arm_{index}"
        body = body.add_body(
            name=name, pos=link.position, quat=_axis_angle_to_quaternion((1, 0, 0), link.roll)
        )
        _set_inertia(body, link.inertia)
        body.add_joint(name=name, axis=(0, 0, 1), range=link.limits, armature=_ARM_ARMATURE)
        for rod in link.shell:
            _add_rod(body, rod, _WHITE, link.masks)
        _add_rod(body, link.seam, _BLACK, collision.VISUAL, is_capsule=False)
        spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_motor()
    _add_gripper(spec, body)


def _add_gripper(spec: mujoco.MjSpec, wrist: mujoco.MjsBody) -> None:
    hand = wrist.add_body(
        name="hand", pos=(0, 0, 0.107), quat=_axis_angle_to_quaternion((0, 0, 1), -pi / 4)
    )
    _set_inertia(hand, _HAND)
    hand.add_site(name="hand")
    hand.add_site(name="grip", pos=(0, 0, 0.1025))
    _add_box(hand, (0, 0, 0.036), (0.025, 0.1, 0.029), _WHITE, _WRIST)
    flange = _Rod((0, 0, -0.008), (0, 0, 0.008), 0.036)
    _add_rod(hand, flange, _GRAY, collision.VISUAL, is_capsule=False)

    for name, side in (("left", 1), ("right", -1)):
        finger = hand.add_body(name=name, pos=(0, 0, 0.0584))
        _set_inertia(finger, _FINGER)
        finger.add_joint(
            name=name,
            type=mujoco.mjtJoint.mjJNT_SLIDE,
            axis=(0, side, 0),
            range=(0, FINGER_TRAVEL),
            armature=_FINGER_ARMATURE,
        )
        # The finger's base is recessed, so that only the pad touches a grasped object.
        _add_box(finger, (0, side * 0.013, 0.017), (0.0105, 0.009, 0.017), _GRAY, _WRIST)
        _add_box(finger, (0, side * 0.007, 0.043), (0.009, 0.007, 0.011), _BLACK, _WRIST)
        finger.add_site(name=f"{name}_tip", pos=(0, side * 0.0015, 0.0441))
        add_position_drive(spec, name, _FINGER_STIFFNESS, _FINGER_DAMPING, _FINGER_EFFORT)


def _add_rod(
    body: mujoco.MjsBody,
    rod: _Rod,
    color: Sequence[float],
    masks: dict[str, int],
    is_capsule: bool = True,
) -> None:
    body.add_geom(
        type=mujoco.mjtGeom.mjGEOM_CAPSULE if is_capsule else mujoco.mjtGeom.mjGEOM_CYLINDER,
        fromto=(*rod.start, *rod.end),
        size=(rod.radius, 0, 0),
        rgba=color,
        **masks,
    )


def _add_box(
    body: mujoco.MjsBody,
    center: Vector,
    half_sizes: Vector,
    color: Sequence[float],
    masks: dict[str, int],
) -> None:
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=center, size=half_sizes, rgba=color, **masks)


def _set_inertia(body: mujoco.MjsBody, inertia: _Inertia) -> None:
    body.explicitinertial = True
    body.mass, body.ipos, body.fullinertia = inertia
    body.gravcomp = 1


def _axis_angle_to_quaternion(axis: Vector, angle: float) -> np.ndarray:
    return np.array((np.cos(angle / 2), *np.sin(angle / 2) * np.array(axis)))
