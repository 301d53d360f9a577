"""Common elements of the tasks' scenes."""

from __future__ import annotations

from typing import Sequence

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.settings import TaskSettings

_FRAME_SENSORS = {
    "position": "FRAMEPOS",
    "orientation": "FRAMEQUAT",
    "velocity": "FRAMELINVEL",
    "angular_velocity": "FRAMEANGVEL",
}


def create_world_spec(settings: TaskSettings, control_dt: float) -> mujoco.MjSpec:
    """Create a spec with a light and the solver options. Its angles are in radians."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.fusestatic = True
    spec.option.timestep = control_dt / settings.substeps
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.iterations = settings.solverIterations
    spec.option.tolerance = 1e-6  # Warp's minimum, so that both backends use the same value.
    # Gives Warp the same analytic box-box contacts as the CPU engine.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_NATIVECCD
    spec.worldbody.add_light(
        pos=(0.5, -1, 3), dir=(-0.15, 0.3, -1), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    )
    return spec


def add_floor(spec: mujoco.MjSpec) -> None:
    """Add an infinite plane, with a checker texture that makes motion visible."""
    spec.add_texture(
        name="floor",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=(0.4, 0.45, 0.5),
        rgb2=(0.33, 0.38, 0.43),
        width=64,
        height=64,
    )
    material = spec.add_material(name="floor", texuniform=True)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "floor"
    spec.worldbody.add_geom(
        name="floor",
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=(0, 0, 1),
        material="floor",
        **collision.FIXTURE,
    )


def add_camera(body: mujoco.MjsBody, position: Sequence[float], target: Sequence[float]) -> None:
    """Add the camera `view`. It tracks the position of `body`, but not its orientation."""
    back = np.subtract(position, target)
    right = np.cross((0, 0, 1), back)
    camera = body.add_camera(name="view", pos=position, xyaxes=[*right, *np.cross(back, right)])
    if body.name != "world":
        camera.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACK


def add_frame_sensor(spec: mujoco.MjSpec, site: str, quantity: str) -> None:
    """Add a world-frame sensor named `<site>_<quantity>`."""
    add_sensor(spec, site, quantity, _FRAME_SENSORS[quantity])


def add_sensor(
    spec: mujoco.MjSpec, target: str, quantity: str, sensor_type: str, object_type: str = "SITE"
) -> None:
    """Add a sensor named `<target>_<quantity>`.

    `sensor_type` and `object_type` are MuJoCo's enum names without `mjSENS_` and `mjOBJ_`.
    """
    spec.add_sensor(
        name=f"{target}_{quantity}",
        type=getattr(mujoco.mjtSensor, f"mjSENS_{sensor_type}"),
        objtype=getattr(mujoco.mjtObj, f"mjOBJ_{object_type}"),
        objname=target,
    )


def scene_of(
    model: mujoco.MjModel, settings: TaskSettings, variants: dict[str, np.ndarray] | None = None
) -> Scene:
    """Create a `Scene` from `model`, with the substep count and buffer sizes of `settings`."""
    return Scene(
        model, settings.substeps, settings.maxContacts, settings.maxConstraints, variants or {}
    )
