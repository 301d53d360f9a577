"""The actuators that the robots share."""

from __future__ import annotations

import mujoco


def add_position_drive(
    spec: mujoco.MjSpec, joint: str, stiffness: float, damping: float, effort: float
) -> None:
    """Add a PD actuator with the name of `joint`.

    The effort limit applies to its total output. As passive damping, kd would limit an Allegro
    finger to 0.35 / 5 = 0.07 rad/s.
    """
    drive = spec.add_actuator(
        name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-effort, effort)
    )
    drive.set_to_position(kp=stiffness, kv=damping)
