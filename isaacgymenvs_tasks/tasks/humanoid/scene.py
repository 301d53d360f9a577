"""The scene of both humanoid tasks."""

from __future__ import annotations

import mujoco

from isaacgymenvs_tasks.robots.humanoid import Parameters, add_humanoid
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.settings import TaskSettings


def build_humanoid_spec(
    settings: TaskSettings, control_dt: float, parameters: Parameters
) -> mujoco.MjSpec:
    spec = scenery.create_world_spec(settings, control_dt)
    # As in dm_control. It integrates joint damping implicitly, and no other force needs that.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
    # A contact is softer on a light body, so the head and hands stay unfused, as in the originals.
    spec.compiler.fusestatic = False
    scenery.add_floor(spec)
    scenery.add_camera(add_humanoid(spec, parameters), (0.9, -2.7, 0.1), (0, 0, -0.45))
    return spec
