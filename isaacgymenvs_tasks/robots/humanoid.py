"""A humanoid of capsules with 21 torque motors, with dm_control's or IsaacGymEnvs' parameters.

Both have the same shapes, whose masses follow from the density of water. The tables
describe the right side; the left is its mirror image.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple, Sequence

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision

NUM_JOINTS = 21
_ORANGE = (0.93, 0.52, 0.2, 1)
_SIDES = {"right": np.array((1, 1, 1)), "left": np.array((1, -1, 1))}
_SURFACE = {
    "condim": 1,  # Self-contacts are frictionless. Floor contacts use the floor's friction.
    "solref": (0.015, 1),
    "solimp": (0.9, 0.99, 0.003, 0.5, 2),
    "contype": collision.ROBOT["contype"],
    "conaffinity": collision.ROBOT["conaffinity"] | collision.ROBOT["contype"],
}


class Joint(NamedTuple):
    gear: float
    """The torque at an action of 1, in N m."""
    degrees: tuple[float, float]
    stiffness: float
    damping: float
    armature: float = 0.01


class Parameters(NamedTuple):
    joints: Mapping[str, Joint]
    """The joints in actuator order. A name with a side prefix overrides the unprefixed name."""
    ankle_x_height: float
    """The height of the `ankle_x` joint above the foot's frame."""
    reversed_joints: Sequence[str] = ()
    """The joints whose axis is the opposite of the mirrored axis."""


ISAAC_GYM = Parameters(
    {
        "abdomen_z": Joint(67.5, (-45, 45), 20, 5, 0.02),
        "abdomen_y": Joint(67.5, (-75, 30), 20, 5),
        "abdomen_x": Joint(67.5, (-35, 35), 10, 5),
        "hip_x": Joint(45, (-45, 15), 10, 5),
        "hip_z": Joint(45, (-60, 35), 10, 5),
        "hip_y": Joint(135, (-120, 45), 20, 5),
        "knee": Joint(90, (-160, 2), 5, 0.1, 0.007),
        "ankle_y": Joint(22.5, (-50, 50), 2, 1, 0.006),
        "ankle_x": Joint(22.5, (-50, 50), 2, 1, 0.006),
        "shoulder1": Joint(67.5, (-90, 70), 10, 5),
        "shoulder2": Joint(67.5, (-90, 70), 10, 5),
        "elbow": Joint(45, (-90, 50), 2, 1, 0.006),
    },
    ankle_x_height=0.08,
)
DM_CONTROL = Parameters(
    {
        "abdomen_y": Joint(40, (-75, 30), 10, 5),
        "abdomen_z": Joint(40, (-45, 45), 20, 5),
        "abdomen_x": Joint(40, (-35, 35), 10, 5),
        "hip_x": Joint(40, (-25, 5), 10, 5),
        "hip_z": Joint(40, (-60, 35), 10, 5),
        "hip_y": Joint(120, (-110, 20), 20, 5),
        "left_hip_y": Joint(120, (-120, 20), 20, 5),
        "knee": Joint(80, (-160, 2), 1, 0.2),
        "ankle_x": Joint(20, (-50, 50), 3, 0.2),
        "ankle_y": Joint(20, (-50, 50), 6, 0.2),
        "shoulder1": Joint(20, (-85, 60), 1, 0.2),
        "shoulder2": Joint(20, (-85, 60), 1, 0.2),
        "elbow": Joint(40, (-90, 50), 0, 0.2),
    },
    ankle_x_height=0.04,
    reversed_joints=("left_shoulder1", "left_shoulder2"),
)


class _Shape(NamedTuple):
    radius: float
    start: Sequence[float]
    end: Sequence[float] | None = None
    """It is None for a sphere."""


class _Link(NamedTuple):
    position: Sequence[float]
    shapes: Sequence[_Shape]
    axes: Mapping[str, Sequence[float]] = {}
    pivot_height: float = 0
    pitch: float = 0


# Each is a chain, ordered from the link nearest the torso.
# fmt: off
_TORSO = _Link((0, 0, 1.5), [
    _Shape(0.07, (0, -0.07, 0), (0, 0.07, 0)),
    _Shape(0.06, (-0.01, -0.06, -0.12), (-0.01, 0.06, -0.12)),
])
_NECK = {"head": _Link((0, 0, 0.19), [_Shape(0.09, (0, 0, 0))])}
_SPINE = {
    "waist": _Link(
        (-0.01, 0, -0.26), [_Shape(0.06, (0, -0.06, 0), (0, 0.06, 0))],
        {"abdomen_z": (0, 0, 1), "abdomen_y": (0, 1, 0)}, pivot_height=0.065, pitch=-0.004,
    ),
    "pelvis": _Link(
        (0, 0, -0.165), [_Shape(0.09, (-0.02, -0.07, 0), (-0.02, 0.07, 0))],
        {"abdomen_x": (1, 0, 0)}, pivot_height=0.1, pitch=-0.004,
    ),
}
_LEG = {
    "thigh": _Link(
        (0, -0.1, -0.04), [_Shape(0.06, (0, 0, 0), (0, 0.01, -0.34))],
        {"hip_x": (1, 0, 0), "hip_z": (0, 0, 1), "hip_y": (0, 1, 0)},
    ),
    "shin": _Link(
        (0, 0.01, -0.403), [_Shape(0.049, (0, 0, 0), (0, 0, -0.3))],
        {"knee": (0, -1, 0)}, pivot_height=0.02,
    ),
    "foot": _Link(
        (0, 0, -0.39),
        [
            _Shape(0.027, (-0.07, -0.02, 0), (0.14, -0.04, 0)),
            _Shape(0.027, (-0.07, 0, 0), (0.14, 0.02, 0)),
        ],
        {"ankle_y": (0, 1, 0), "ankle_x": (1, 0, 0.5)}, pivot_height=0.08,
    ),
}
_ARM = {
    "upper_arm": _Link(
        (0, -0.17, 0.06), [_Shape(0.04, (0, 0, 0), (0.16, -0.16, -0.16))],
        {"shoulder1": (2, 1, 1), "shoulder2": (0, -1, 1)},
    ),
    "forearm": _Link(
        (0.18, -0.18, -0.18), [_Shape(0.031, (0.01, 0.01, 0.01), (0.17, 0.17, 0.17))],
        {"elbow": (0, -1, 1)},
    ),
    "hand": _Link((0.18, 0.18, 0.18), [_Shape(0.04, (0, 0, 0))]),
}
# fmt: on


def add_humanoid(spec: mujoco.MjSpec, parameters: Parameters) -> mujoco.MjsBody:
    """Add the robot and return its torso. Each link has a site of its name, such as `left_foot`."""
    torso = _add_link(spec.worldbody, "torso", _TORSO, _SIDES["right"])
    torso.add_freejoint()
    _add_chain(spec, torso, _NECK, parameters)
    pelvis = _add_chain(spec, torso, _SPINE, parameters)
    for parent, limb in ((pelvis, _LEG), (torso, _ARM)):
        for side in _SIDES:
            _add_chain(spec, parent, limb, parameters, side)
    return torso


def _add_chain(
    spec: mujoco.MjSpec,
    body: mujoco.MjsBody,
    chain: Mapping[str, _Link],
    parameters: Parameters,
    side: str | None = None,
) -> mujoco.MjsBody:
    """Add the links with their joints and motors, and return the last."""
    prefix = f"{side}_" if side else ""
    mirror = _SIDES[side or "right"]
    gears = {}
    for link_name, link in chain.items():
        body = _add_link(body, prefix + link_name, link, mirror)
        for joint_type, axis in link.axes.items():
            name = prefix + joint_type
            joint = parameters.joints.get(name, parameters.joints[joint_type])
            sign = -1 if name in parameters.reversed_joints else 1
            # A mirror also reverses a rotation. Both originals omit that at the ankle.
            axis_mirror = _SIDES["right"] if joint_type == "ankle_x" else mirror * mirror[1]
            body.add_joint(
                name=name,
                pos=(
                    0,
                    0,
                    parameters.ankle_x_height if joint_type == "ankle_x" else link.pivot_height,
                ),
                axis=sign * axis_mirror * axis,
                range=np.sort(sign * np.radians(joint.degrees)),
                stiffness=joint.stiffness,
                damping=joint.damping,
                armature=joint.armature,
                solimp_limit=(0, 0.99, 0.01, 0.5, 2),
            )
            gears[joint_type] = joint.gear
    for joint_type in (joint_type for joint_type in parameters.joints if joint_type in gears):
        motor = spec.add_actuator(
            name=prefix + joint_type, target=prefix + joint_type, trntype=mujoco.mjtTrn.mjTRN_JOINT
        )
        motor.gear[0] = gears[joint_type]
    return body


def _add_link(parent: mujoco.MjsBody, name: str, link: _Link, mirror: np.ndarray) -> mujoco.MjsBody:
    orientation = (np.cos(link.pitch / 2), 0, np.sin(link.pitch / 2), 0)
    body = parent.add_body(name=name, pos=mirror * link.position, quat=orientation)
    body.add_site(name=name, group=5)
    for shape in link.shapes:
        geom = body.add_geom(size=(shape.radius, 0, 0), rgba=_ORANGE, **_SURFACE)
        if shape.end is None:
            geom.pos = mirror * shape.start
        else:
            geom.type = mujoco.mjtGeom.mjGEOM_CAPSULE
            geom.fromto = (*(mirror * shape.start), *(mirror * shape.end))
    return body
