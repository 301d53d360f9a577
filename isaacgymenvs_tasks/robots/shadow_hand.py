"""A right Shadow Dexterous Hand on its forearm, from capsules and boxes.

Joint frames, limits, masses, gains and collision shapes are those of the OpenAI Gym model that is
published with IsaacGymEnvs, except for the forearm's shape, which is a mesh there.
"""

from __future__ import annotations

from math import pi
from typing import Iterator, NamedTuple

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

NUM_DRIVES = 20
FINGERS = ("first", "middle", "ring", "little", "thumb")

_BLACK = (0.15, 0.15, 0.17, 1.0)
_GRAY = (0.6, 0.6, 0.63, 1.0)
_WHITE = (0.95, 0.95, 0.9, 1.0)
_X = (1.0, 0.0, 0.0)
_Y = (0.0, 1.0, 0.0)
_FLEXION = (0.0, 1.571)
# A tendon over pulleys of these radii couples a finger's last joint to the one before.
_MIDDLE_PULLEY = 0.00805
_DISTAL_PULLEY = 0.00705
_TENDON_SLACK = 0.001


class _Part(NamedTuple):
    name: str
    link: Link
    mass: float
    center: Vector
    effort: float
    """It is 0 for a joint without a drive."""


def _make_capsule(length: float, radius: float) -> tuple[Vector, Vector, float]:
    return ORIGIN, (0, 0, length), radius


# fmt: off
_WRIST = (
    _Part("wrist", Link((0, 0, 0.256), ORIGIN, (-0.489, 0.14),
                        ((0, -0.01, 0), (0, 0.01, 0), 0.015), _Y), 0.3, (0.003, 0, 0.016), 4.785),
    _Part("palm", Link((0, 0, 0.034), ORIGIN, (-0.698, 0.489), None, _X),
          0.3, (0.006, 0, 0.036), 2.175),
)
_KNUCKLES = {"first": (0.033, 0, 0.095), "middle": (0.011, 0, 0.099), "ring": (-0.011, 0, 0.095),
             "little": (-0.017, 0, 0.044)}
_METACARPAL = _Part(
    "metacarpal", Link((-0.017, 0, 0.044), ORIGIN, (0, 0.785), None, (0.571, 0, 0.821)),
    0.075, (-0.014, 0.001, 0.014), 0.9)
_PHALANGES = (
    _Part("proximal", Link(ORIGIN, ORIGIN, _FLEXION, _make_capsule(0.045, 0.01), _X),
          0.014, (0, 0, 0.023), 0.9),
    _Part("middle", Link((0, 0, 0.045), ORIGIN, _FLEXION, _make_capsule(0.025, _MIDDLE_PULLEY), _X),
          0.012, (0, 0, 0.012), 0.7245),
    _Part("distal", Link((0, 0, 0.025), ORIGIN, _FLEXION, _make_capsule(0.024, _DISTAL_PULLEY), _X),
          0.01, (0, 0, 0.015), 0),
)
_THUMB = (
    _Part("base", Link((0.034, -0.009, 0.029), (0, 0.785, 0), (-1.047, 1.047), None, (0, 0, -1)),
          0.01, ORIGIN, 2.3722),
    _Part("proximal", Link(ORIGIN, ORIGIN, (0, 1.222), _make_capsule(0.038, 0.013), _X),
          0.016, (0, 0, 0.017), 1.45),
    _Part("hub", Link((0, 0, 0.038), ORIGIN, (-0.209, 0.209), None, _X), 0.002, ORIGIN, 0.99),
    _Part("middle", Link(ORIGIN, ORIGIN, (-0.524, 0.524), _make_capsule(0.032, 0.011), _Y),
          0.016, (0, 0, 0.016), 0.99),
    _Part("distal", Link((0, 0, 0.032), ORIGIN, (-1.571, 0), _make_capsule(0.026, 0.00918), _Y),
          0.016, (0, 0, 0.016), 0.81),
)
# fmt: on
_PLATES = {  # body, center and half sizes
    "palm": ("palm", (0.011, 0, 0.038), (0.032, 0.0111, 0.049)),
    "heel": ("palm", (-0.032, 0, 0.014), (0.011, 0.0111, 0.025)),
    "little_metacarpal": ("little_metacarpal", (-0.0165, 0, 0.01), (0.0095, 0.0111, 0.025)),
}
# The hand's only self-collision pairs. They are frictionless.
_SELF_CONTACTS = {
    "thumb_distal": (
        *(f"{finger}_distal" for finger in _KNUCKLES),
        *("first_middle", "first_proximal", "middle_proximal", "palm"),
    ),
    "middle_distal": ("first_distal", "ring_distal"),
    "middle_proximal": ("first_proximal", "ring_proximal"),
    "little_distal": ("middle_distal", "ring_distal", "ring_middle"),
    "little_middle": ("ring_distal", "ring_middle"),
    "little_proximal": ("ring_proximal",),
}


def add_shadow_hand(spec: mujoco.MjSpec, position: Vector) -> None:
    """Add the gravity-compensated hand, palm up, with its fingers toward -y.

    The joints are the wrist's two and then each of `FINGERS`, from its root. Each finger's last
    link has a site `<finger>_distal` at its joint.
    """
    palm = _add_forearm(spec, position)
    for name, link, mass, center, effort in _WRIST:
        inertial = Inertial(mass, center, (1e-3,) * 3)
        drive = Drive(5.0, 0.5, effort, 0.005)
        palm = add_link(spec, palm, name, link, inertial, drive, collision.ROBOT, _GRAY)
    for finger in FINGERS:
        body = palm
        for part, link, mass, center, effort in _iterate_finger_parts(finger):
            name = f"{finger}_{part}"
            color = _WHITE if part == "distal" else _BLACK
            inertial = Inertial(mass, center, (1e-5,) * 3)
            drive = Drive(1.0 if effort else 0.0, 0.1, effort, 0.001)
            body = add_link(spec, body, name, link, inertial, drive, collision.ROBOT, color)
        body.add_site(name=f"{finger}_distal")
    for name, (owner, center, size) in _PLATES.items():
        spec.body(owner).add_geom(
            name=name,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=center,
            size=size,
            rgba=_BLACK,
            **collision.ROBOT,
        )
    for finger in _KNUCKLES:
        _add_tendon(spec, finger)
    for geom, others in _SELF_CONTACTS.items():
        for other in others:
            spec.add_pair(geomname1=geom, geomname2=other, condim=1)


def _add_forearm(spec: mujoco.MjSpec, position: Vector) -> mujoco.MjsBody:
    mount = spec.worldbody.add_body(
        name="mount", pos=position, quat=euler_to_quaternion((pi / 2, 0, pi), "xyz")
    )
    set_inertia(mount, 0.1, ORIGIN, (1e-3,) * 3)
    forearm = mount.add_body(name="forearm", pos=(0, 0.01, 0))
    set_inertia(forearm, 4.0, (0.001, -0.002, 0.29), (0.01, 0.01, 0.0075))
    for start, end, radius, color in ((0.06, 0.13, 0.06, _BLACK), (0.15, 0.22, 0.028, _GRAY)):
        forearm.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            fromto=(0, 0, start, 0, 0, end),
            size=(radius, 0, 0),
            rgba=color,
            **collision.ROBOT,
        )
    return forearm


def _iterate_finger_parts(finger: str) -> Iterator[_Part]:
    if finger == "thumb":
        yield from _THUMB
        return
    if finger == "little":
        yield _METACARPAL
    spread = Link(_KNUCKLES[finger], ORIGIN, (-0.349, 0.349), None, _Y)
    yield _Part("knuckle", spread, 0.008, ORIGIN, 0.9)
    yield from _PHALANGES


def _add_tendon(spec: mujoco.MjSpec, finger: str) -> None:
    """Add the coupling tendon, in radians of the last joint as MuJoCo's limit model assumes."""
    slack = _TENDON_SLACK / _DISTAL_PULLEY
    tendon = spec.add_tendon(name=finger, range=(-slack, slack))
    tendon.wrap_joint(f"{finger}_distal", 1)
    tendon.wrap_joint(f"{finger}_middle", -_MIDDLE_PULLEY / _DISTAL_PULLEY)
