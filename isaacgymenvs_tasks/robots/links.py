"""Gravity-compensated capsule links on hinge joints, for the KUKA arm and the two hands."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Tuple

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots.drives import add_position_drive

Vector = Tuple[float, float, float]

ORIGIN = (0.0, 0.0, 0.0)


class Link(NamedTuple):
    """`rpy` is fixed-axis roll, pitch and yaw."""

    position: Vector
    rpy: Vector
    limits: tuple[float, float]
    capsule: tuple[Vector, Vector, float] | None
    """The capsule's two endpoints and its radius."""
    axis: Vector = (0, 0, 1)


class Inertial(NamedTuple):
    mass: float
    center: Vector = ORIGIN
    moments: Vector | None = None
    """The principal moments of inertia. The default is a rod as long as the link's capsule."""


class Drive(NamedTuple):
    stiffness: float
    """If it is 0, the joint has no actuator and `damping` is passive."""
    damping: float
    effort: float
    armature: float = 0.0


def add_link(
    spec: mujoco.MjSpec,
    parent: mujoco.MjsBody,
    name: str,
    link: Link,
    inertial: Inertial,
    drive: Drive,
    masks: dict[str, int],
    color: Sequence[float],
) -> mujoco.MjsBody:
    """Add a body with its joint, capsule and drive, all named `name`, and return the body."""
    body = parent.add_body(name=name, pos=link.position, quat=euler_to_quaternion(link.rpy))
    moments = inertial.moments or _compute_rod_moments(link, inertial.mass)
    set_inertia(body, inertial.mass, inertial.center, moments)
    joint = body.add_joint(name=name, axis=link.axis, range=link.limits, armature=drive.armature)
    if link.capsule:
        start, end, radius = link.capsule
        body.add_geom(
            name=name,
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            fromto=(*start, *end),
            size=(radius, 0, 0),
            rgba=color,
            **masks,
        )
    if drive.stiffness:
        add_position_drive(spec, name, drive.stiffness, drive.damping, drive.effort)
    else:
        joint.damping[0] = drive.damping
    return body


def set_inertia(body: mujoco.MjsBody, mass: float, center: Vector, moments: Vector) -> None:
    """Set the inertial properties of `body`, and enable its gravity compensation."""
    body.explicitinertial = True
    body.mass = mass
    body.ipos = center
    body.inertia = moments
    body.gravcomp = 1


def euler_to_quaternion(angles: Vector, sequence: str = "XYZ") -> np.ndarray:
    """Convert Euler angles. Uppercase axes in `sequence` are fixed, and lowercase ones rotate."""
    result = np.empty(4)
    mujoco.mju_euler2Quat(result, np.array(angles, dtype=float), sequence)
    return result


def _compute_rod_moments(link: Link, mass: float) -> Vector:
    """Return the moments of a solid cylinder as long as the capsule, or 2 cm without one."""
    start, end, radius = link.capsule or (ORIGIN, ORIGIN, 0.01)
    span = np.abs(np.subtract(end, start))
    length = float(np.linalg.norm(span)) + 2 * radius
    moments = [mass * (3 * radius**2 + length**2) / 12] * 3
    moments[int(span.argmax())] = mass * radius**2 / 2
    return moments[0], moments[1], moments[2]
