"""Applies `task.env.contacts` to the scene of a hand that manipulates a light object."""

from __future__ import annotations

import mujoco

from isaacgymenvs_tasks.tasks.settings import ContactSettings

# MuJoCo's default impedance lets a drive press a light object centimeters into another geom.
_IMPEDANCE = (0.95, 0.99, 0.001, 0.5, 2)


def configure_contacts(spec: mujoco.MjSpec, settings: ContactSettings) -> None:
    """Set the solver options, and the defaults of every element that is added afterwards."""
    option = spec.option
    default = spec.default
    option.integrator = getattr(mujoco.mjtIntegrator, f"mjINT_{settings.integrator.upper()}")
    option.cone = getattr(mujoco.mjtCone, f"mjCONE_{settings.cone.upper()}")
    option.impratio = settings.impratio
    default.geom.solimp = _IMPEDANCE
    default.geom.solref[0] = settings.timeConstant
    default.joint.solref_limit[0] = settings.timeConstant
    default.pair.solref[0] = settings.timeConstant
    default.tendon.solref_limit[0] = settings.timeConstant


def add_torsional_friction(geom: mujoco.MjsGeom, settings: ContactSettings) -> None:
    """Make the contacts of `geom` resist rotation about their normal.

    A capsule touches a face at one point, where the flat pad of a real finger touches a patch.
    """
    if settings.torsionalFriction:
        geom.condim = 4
        geom.friction[1] = settings.torsionalFriction


def add_sliding_pair(spec: mujoco.MjSpec, first: str, second: str, damping: float) -> None:
    """Give the contacts of two geoms a friction `damping` (1/s) that is lower than the normal's.

    MuJoCo's convex friction model separates sliding surfaces with an acceleration proportional to
    damping x speed. At the normal's damping, a box that is struck sideways jumps off the table.
    """
    spec.add_pair(
        geomname1=first, geomname2=second, solimp=_IMPEDANCE, solreffriction=(0, -damping)
    )
