"""The hand and the cube."""

from __future__ import annotations

from typing import Callable, NamedTuple

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.links import Vector
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks import contacts, scenery
from isaacgymenvs_tasks.tasks.hands.settings import HandSettings

_HAND_POSITION = (0.0, 0.0, 0.5)
_GOAL_MARKER_OFFSET = (0.06, -0.08, 0.03)  # From the cube to the marker that shows the goal.
_FACE_COLORS = (
    (220, 50, 50),
    (240, 140, 30),
    (50, 170, 70),
    (50, 110, 220),
    (240, 210, 50),
    (160, 80, 200),
)


class Layout(NamedTuple):
    add_hand: Callable[[mujoco.MjSpec, Vector], None]
    control_frequency: int
    """The control frequency in Hz."""
    cube_size: float
    cube_density: float
    spawn_position: Vector
    sensor_links: tuple[str, ...] = ()
    """The sites whose pose, velocity, force and torque are observed."""


def build_hand_scene(layout: Layout, settings: HandSettings) -> Scene:
    """Compile the scene. Its `qpos` holds the hand's joints, then the cube's pose."""
    spec = scenery.create_world_spec(settings, 1 / layout.control_frequency)
    contacts.configure_contacts(spec, settings.contacts)
    scenery.add_floor(spec)
    x, y, z = layout.spawn_position
    scenery.add_camera(spec.worldbody, (x - 0.22, y - 0.17, z + 0.18), (x, y + 0.04, z - 0.04))
    layout.add_hand(spec, _HAND_POSITION)
    joints = [joint.name for joint in spec.joints]
    _add_cube(spec, layout)
    contacts.add_torsional_friction(spec.geom("cube"), settings.contacts)

    # The task reads each of these three groups of sensors as one contiguous slice.
    for site in ("cube", *layout.sensor_links):
        for quantity in ("position", "orientation", "velocity", "angular_velocity"):
            scenery.add_frame_sensor(spec, site, quantity)
    sensor_types = mujoco.mjtSensor
    object_types = mujoco.mjtObj
    for joint in joints:
        spec.add_sensor(
            type=sensor_types.mjSENS_JOINTACTFRC, objtype=object_types.mjOBJ_JOINT, objname=joint
        )
    for site in layout.sensor_links:
        for sensor_type in (sensor_types.mjSENS_FORCE, sensor_types.mjSENS_TORQUE):
            spec.add_sensor(type=sensor_type, objtype=object_types.mjOBJ_SITE, objname=site)
    return scenery.scene_of(spec.compile(), settings)


def _add_cube(spec: mujoco.MjSpec, layout: Layout) -> None:
    """Add the cube and the goal marker, with one color per face to make rotations visible."""
    resolution = 32  # In pixels. It is large enough that the colors do not blend.
    texture = spec.add_texture(
        name="cube",
        type=mujoco.mjtTexture.mjTEXTURE_CUBE,
        width=resolution,
        height=6 * resolution,
        nchannel=3,
    )
    texture.data = np.array(_FACE_COLORS, dtype=np.uint8).repeat(resolution**2, 0).tobytes()
    spec.add_material(name="cube").textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "cube"
    cube = spec.worldbody.add_body(name="cube", pos=layout.spawn_position)
    cube.add_freejoint()
    cube.add_site(name="cube")
    cube.add_geom(
        name="cube",
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=[layout.cube_size / 2] * 3,
        density=layout.cube_density,
        material="cube",
        **collision.OBJECT,
    )
    goal = spec.worldbody.add_body(
        name="goal", mocap=True, pos=np.add(layout.spawn_position, _GOAL_MARKER_OFFSET)
    )
    size = [layout.cube_size / 4] * 3
    goal.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size, material="cube", **collision.VISUAL)
