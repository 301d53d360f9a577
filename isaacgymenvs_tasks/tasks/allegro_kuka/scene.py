"""The robots, the table and the object."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.kuka_allegro import FINGER_EFFORT, FINGERS, Mount, add_kuka_allegro
from isaacgymenvs_tasks.robots.links import Drive, Vector
from isaacgymenvs_tasks.sim.scene import Scene, build_variants
from isaacgymenvs_tasks.tasks import contacts, scenery
from isaacgymenvs_tasks.tasks.allegro_kuka.objects import DENSITY, generate_object_scales
from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings

CONTROL_DT = 1 / 60

_BOX = mujoco.mjtGeom.mjGEOM_BOX


class Layout(NamedTuple):
    """The positions of the robots, the table, the object, the goals and the camera."""

    mounts: tuple[Mount, ...]
    initial_arm_angles: tuple[float, ...]
    """The seven joint angles around which a reset samples each arm."""
    table_length: float
    """The table's extent along x."""
    spawn_position: Vector
    goal_volume: tuple[Vector, Vector]
    """The minimum and maximum corners of the box that contains the goals."""
    camera: tuple[Vector, Vector]
    """The camera's position and target."""


def build_tabletop_spec(layout: Layout, settings: AllegroKukaSettings) -> mujoco.MjSpec:
    """Build the spec. Its `qpos` holds each robot's joints, then the object's pose."""
    spec = scenery.create_world_spec(settings, CONTROL_DT)
    contacts.configure_contacts(spec, settings.contacts)

    world = spec.worldbody
    scenery.add_floor(spec)
    scenery.add_camera(world, *layout.camera)
    world.add_geom(
        name="table",
        type=_BOX,
        pos=(0, 0, 0.38),
        size=(layout.table_length / 2, 0.2, 0.15),
        rgba=(0.7, 0.55, 0.4, 1),
        **collision.FIXTURE,
    )
    fingers = settings.fingerDrive
    finger_drive = Drive(fingers.stiffness, fingers.damping, FINGER_EFFORT, fingers.armature)
    for robot_index, mount in enumerate(layout.mounts):
        add_kuka_allegro(spec, mount, robot_index, finger_drive)

    box = world.add_body(name="object", pos=layout.spawn_position)
    box.add_freejoint()
    box.add_site(name="object")
    geom = box.add_geom(
        name="object",
        type=_BOX,
        size=[settings.objectBaseSize / 2] * 3,
        density=DENSITY,
        rgba=(0.2, 0.5, 0.9, 1),
        **collision.OBJECT,
    )
    contacts.add_torsional_friction(geom, settings.contacts)
    if settings.tableFrictionDamping:
        contacts.add_sliding_pair(spec, "table", "object", settings.tableFrictionDamping)

    # The task reads each of these two groups of sensors as one contiguous slice.
    hand = ("palm", *(f"{finger}_tip" for finger in FINGERS))
    for site in (*(mount.prefix + point for mount in layout.mounts for point in hand), "object"):
        scenery.add_frame_sensor(spec, site, "position")
    for site in (*(f"{mount.prefix}wrist" for mount in layout.mounts), "object"):
        for quantity in ("orientation", "velocity", "angular_velocity"):
            scenery.add_frame_sensor(spec, site, quantity)
    return spec


def compile_scene(spec: mujoco.MjSpec, settings: AllegroKukaSettings, num_envs: int) -> Scene:
    """Compile `spec` into a scene with one variant per object size."""

    def resize_object(model: mujoco.MjModel, edges: np.ndarray) -> None:
        mass = DENSITY * edges.prod()
        model.geom("object").size = edges / 2
        model.body("object").mass = mass
        model.body("object").inertia = mass * (np.square(edges).sum() - np.square(edges)) / 12

    model = spec.compile()
    edges = settings.objectBaseSize * generate_object_scales(settings)[:num_envs]
    return scenery.scene_of(model, settings, build_variants(model, edges, resize_object))
