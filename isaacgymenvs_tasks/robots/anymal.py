"""ANYmal C, from capsules and boxes.

Joint frames, limits and inertias are those published with IsaacGymEnvs, with each fixed part merged
into its link. At zero angles every link's axes are the base's, so one leg's values apply to all
four.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.drives import add_position_drive

# In the order of the joints: the signs of x and y that mirror the left front leg.
LEGS = {"LF": (1, 1), "LH": (-1, 1), "RF": (1, -1), "RH": (-1, -1)}
NUM_JOINTS = 12
_STIFFNESS = 85.0
_DAMPING = 2.0
_EFFORT = 80.0
_RED = (0.8, 0.12, 0.1, 1)
_GRAY = (0.55, 0.56, 0.6, 1)
_BLACK = (0.12, 0.12, 0.14, 1)
_ABDUCTION_LIMITS = (-0.72, 0.49)  # For the left legs. The other two joints are unlimited.


class _Capsule(NamedTuple):
    start: Sequence[float]
    end: Sequence[float]
    radius: float
    color: Sequence[float]
    masks: dict[str, int] = collision.ROBOT


class _Link(NamedTuple):
    position: Sequence[float]
    mass: float
    center_of_mass: Sequence[float]
    inertia: Sequence[float]
    """The order is xx, yy, zz, xy, xz, yz."""
    capsules: Sequence[_Capsule]


# fmt: off
_BASE = _Link(
    (0, 0, 0.62), 26.37317, (-0.0178, -0.0002, 0.0085), (0.2167, 1.7852, 1.8337, 0.0092, 0.0589, 0),
    [_Capsule((-0.435, y, 0), (0.435, y, 0), 0.09, _RED) for y in (-0.07, 0.07)],
)
_LEG = {
    "HAA": _Link(
        (0.2999, 0.104, 0), 2.781, (0.0567, 0.0174, -0.0005), (0.0033, 0.0049, 0.0058, 0, 0, 0),
        [_Capsule((0.0599, -0.01, 0), (0.0599, 0.05, 0), 0.05, _BLACK, collision.VISUAL)],
    ),
    "HFE": _Link(
        (0.0599, 0.08381, 0), 3.071, (0, 0.0308, -0.2457), (0.0299, 0.0296, 0.0049, 0, 0, 0.0041),
        [
            _Capsule((0, 0.035, 0), (0, 0.045, 0), 0.062, _GRAY, collision.VISUAL),
            _Capsule((0, 0.03, 0), (0, 0.03, -0.25), 0.036, _GRAY),
            _Capsule((0, 0.01, -0.285), (0, 0.05, -0.285), 0.05, _BLACK),
        ],
    ),
    "KFE": _Link(
        (0, 0.1003, -0.285), 0.58842, (0.0613, 0.0055, -0.0807),
        (0.0088, 0.0102, 0.0015, 0, 0.0018, 0),
        [
            _Capsule((0, 0.013, 0), (0.08795, 0.013, -0.03), 0.03, _GRAY, collision.VISUAL),
            _Capsule((0.08795, 0.01305, -0.03), (0.08795, 0.01305, -0.29), 0.0175, _BLACK),
        ],
    ),
}
# fmt: on
_FOOT_CENTER = (0.08795, 0.01305, -0.31547)
_FOOT_RADIUS = 0.03


def add_anymal(spec: mujoco.MjSpec) -> mujoco.MjsBody:
    """Add the robot with its 12 drives, and return its base. The links are `<leg>_<joint>`."""
    base = _add_link(spec.worldbody, "base", _BASE, np.ones(3))
    base.add_freejoint()
    for shape, position, size, color in (
        (mujoco.mjtGeom.mjGEOM_BOX, (0, 0, 0), (0.47, 0.07, 0.091), _RED),
        (mujoco.mjtGeom.mjGEOM_CYLINDER, (-0.36, 0, 0.14), (0.06, 0.05, 0), _BLACK),  # the lidar
    ):
        base.add_geom(type=shape, pos=position, size=size, rgba=color, **collision.VISUAL)
    for leg, (x_sign, y_sign) in LEGS.items():
        body = base
        mirror = np.array((x_sign, y_sign, 1))
        for joint, link in _LEG.items():
            name = f"{leg}_{joint}"
            body = _add_link(body, name, link, mirror)
            if joint == "HAA":
                limits = sorted(y_sign * limit for limit in _ABDUCTION_LIMITS)
                body.add_joint(name=name, axis=(1, 0, 0), range=limits)
            else:
                body.add_joint(name=name, axis=(0, 1, 0))
            add_position_drive(spec, name, _STIFFNESS, _DAMPING, _EFFORT)
        foot = mirror * _FOOT_CENTER
        body.add_geom(
            name=f"{leg}_foot", pos=foot, size=(_FOOT_RADIUS, 0, 0), rgba=_BLACK, **collision.ROBOT
        )
    return base


def _add_link(parent: mujoco.MjsBody, name: str, link: _Link, mirror: np.ndarray) -> mujoco.MjsBody:
    body = parent.add_body(name=name, pos=mirror * link.position)
    body.explicitinertial = True
    body.mass = link.mass
    body.ipos = mirror * link.center_of_mass
    body.fullinertia = np.multiply(link.inertia, (1, 1, 1, mirror[0] * mirror[1], *mirror[:2]))
    for capsule in link.capsules:
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            fromto=(*(mirror * capsule.start), *(mirror * capsule.end)),
            size=(capsule.radius, 0, 0),
            rgba=capsule.color,
            **capsule.masks,
        )
    return body
