"""Unitree A1, from capsules and boxes.

Joint frames, limits and inertias are those of Unitree's description, with each foot merged into its
calf. At zero angles every link's axes are the base's, so one leg's values apply to all four.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.drives import add_position_drive

# In the order of the joints: the signs of x and y that mirror the front left leg.
LEGS = {"FR": (1, -1), "FL": (1, 1), "RR": (-1, -1), "RL": (-1, 1)}
NUM_JOINTS = 12
STIFFNESS = 40.0
DAMPING = 1.0
FOOT_RADIUS = 0.02
_SILVER = (0.74, 0.76, 0.8, 1)
_GRAY = (0.3, 0.31, 0.34, 1)
_BLACK = (0.1, 0.1, 0.12, 1)
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE


class _Link(NamedTuple):
    position: Sequence[float]
    mass: float
    center_of_mass: Sequence[float]
    inertia: Sequence[float]
    """The order is xx, yy, zz, xy, xz, yz, and the unit kg cm^2."""


class _Joint(NamedTuple):
    axis: Sequence[float]
    limits: Sequence[float]
    effort: float


# fmt: off
_BASE = _Link((0, 0, 0.42), 6.001, (0, 0.0041, -0.0005), (159.5, 379.0, 457.5, -0.37, -0.61, -0.28))
_LEG = {
    "hip": (
        _Link((0.1805, 0.047, 0), 0.696, (-0.0033, 0.0006, 0), (4.69, 8.07, 5.53, -0.09, 0, 0)),
        _Joint((1, 0, 0), (-0.80285, 0.80285), 20),
    ),
    "thigh": (
        _Link((0, 0.0838, 0), 1.013, (-0.0032, -0.0223, -0.0273), (55.3, 51.4, 13.7, 0, 3.4, 0.2)),
        _Joint((0, 1, 0), (-1.0472, 4.18879), 30),
    ),
    "calf": (
        _Link((0, 0, -0.2), 0.226, (0.0047, 0, -0.132), (33.86, 34.03, 0.439, 0, -1.67, 0)),
        _Joint((0, 1, 0), (-2.69653, -0.9163), 30),
    ),
}
# fmt: on


def add_a1(spec: mujoco.MjSpec) -> mujoco.MjsBody:
    """Add the robot with its 12 drives, and return its base.

    The geoms that collide are `base`, `<leg>_thigh`, `<leg>_calf` and `<leg>_foot`.
    """
    base = _add_link(spec.worldbody, "base", _BASE, np.ones(3))
    base.add_freejoint()
    base.add_geom(
        name="base", type=_BOX, size=(0.1335, 0.097, 0.057), rgba=_SILVER, **collision.ROBOT
    )
    for position, size, color in (
        ((0.01, 0, 0.012), (0.245, 0.04, 0.044), _SILVER),
        ((0.25, 0, 0.014), (0.012, 0.034, 0.028), _BLACK),  # the camera
    ):
        base.add_geom(type=_BOX, pos=position, size=size, rgba=color, **collision.VISUAL)

    for leg, (x_sign, y_sign) in LEGS.items():
        body = base
        for part, (link, joint) in _LEG.items():
            name = f"{leg}_{part}"
            # All four knees point backward, so only the hips are mirrored in x.
            mirror = np.array((x_sign if part == "hip" else 1, y_sign, 1))
            body = _add_link(body, name, link, mirror)
            body.add_joint(name=name, axis=joint.axis, range=joint.limits)
            add_position_drive(spec, name, STIFFNESS, DAMPING, joint.effort)
        spec.body(f"{leg}_hip").add_geom(
            type=mujoco.mjtGeom.mjGEOM_CYLINDER,
            fromto=(0, -0.02 * y_sign, 0, 0, 0.097 * y_sign, 0),
            size=(0.043, 0, 0),
            rgba=_GRAY,
            **collision.VISUAL,
        )
        # The calf ends above the foot, so that it has no contact when the foot penetrates.
        for part, length, radius, color in (
            ("thigh", 0.2, 0.017, _SILVER),
            ("calf", 0.175, 0.008, _BLACK),
        ):
            spec.body(f"{leg}_{part}").add_geom(
                name=f"{leg}_{part}",
                type=_CAPSULE,
                fromto=(0, 0, 0, 0, 0, -length),
                size=(radius, 0, 0),
                rgba=color,
                **collision.ROBOT,
            )
        foot = {"name": f"{leg}_foot", "pos": (0, 0, -0.2)}
        body.add_geom(size=(FOOT_RADIUS, 0, 0), rgba=_BLACK, **foot, **collision.ROBOT)
        body.add_site(group=5, **foot)
    return base


def _add_link(parent: mujoco.MjsBody, name: str, link: _Link, mirror: np.ndarray) -> mujoco.MjsBody:
    body = parent.add_body(name=name, pos=mirror * link.position)
    body.explicitinertial = True
    body.mass = link.mass
    body.ipos = mirror * link.center_of_mass
    signs = (1, 1, 1, mirror[0] * mirror[1], *mirror[:2])
    body.fullinertia = 1e-4 * np.multiply(link.inertia, signs)
    return body
