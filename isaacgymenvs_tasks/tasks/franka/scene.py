"""The robot on its pedestal, the table and the cubes."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Sequence

import mujoco

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.robots.franka import add_franka
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.franka.settings import FrankaSettings

CONTROL_DT = 1 / 60
TABLE_HEIGHT = 1.025
CUBE_SIZE = 0.05
SPAWN_HEIGHT = TABLE_HEIGHT + CUBE_SIZE / 2
GREEN = (0.1, 0.6, 0.25, 1.0)

_DENSITY = 1000.0
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_WOOD = (0.7, 0.55, 0.4, 1.0)
_STEEL = (0.3, 0.32, 0.35, 1.0)
_RED = (0.85, 0.2, 0.1, 1.0)


def build_tabletop_spec(settings: FrankaSettings) -> mujoco.MjSpec:
    """Build the spec without the target. `qpos` holds the robot's joints, then the cube's pose."""
    spec = scenery.create_world_spec(settings, CONTROL_DT)
    # Much stiffer than MuJoCo's default: the fingers squeeze a 125 g cube with 125 N.
    spec.default.geom.solimp = (0.99, 0.999, 0.001, 0.5, 2)
    spec.default.joint.solimp_limit = (0.99, 0.999, 0.001, 0.5, 2)
    spec.default.site.rgba = (0, 0, 0, 0)  # Invisible.

    world = spec.worldbody
    scenery.add_floor(spec)
    scenery.add_camera(world, (0.45, -1.1, 1.75), (-0.17, 0, 1.33))
    for name, center, half_sizes, color in (
        ("table", (0, 0, 1.0), (0.6, 0.6, 0.025), _WOOD),
        ("pedestal", (-0.5, 0, 1.075), (0.1, 0.1, 0.05), _STEEL),
    ):
        world.add_geom(
            name=name, type=_BOX, pos=center, size=half_sizes, rgba=color, **collision.FIXTURE
        )
    for x, y in product((-0.55, 0.55), repeat=2):
        world.add_geom(
            type=_BOX, pos=(x, y, 0.49), size=(0.025, 0.025, 0.49), rgba=_STEEL, **collision.VISUAL
        )
    add_franka(spec, (-0.45, 0, 1.125))
    add_cube(spec, "cube", CUBE_SIZE, (0.1, -0.2), _RED)
    return spec


def add_cube(
    spec: mujoco.MjSpec, name: str, size: float, position: Sequence[float], color: Sequence[float]
) -> None:
    """Add a free body at `position` (x, y) on the table, with a site of the same `name`."""
    cube = spec.worldbody.add_body(name=name, pos=(*position, TABLE_HEIGHT + size / 2))
    cube.add_freejoint()
    cube.add_site(name=name)
    cube.add_geom(
        name=name, type=_BOX, size=[size / 2] * 3, density=_DENSITY, rgba=color, **collision.OBJECT
    )


def compile_scene(spec: mujoco.MjSpec, settings: FrankaSettings) -> Scene:
    for site in ("cube", "target", "hand", "grip", "left_tip", "right_tip"):
        scenery.add_frame_sensor(spec, site, "position")
    for site in ("cube", "grip"):
        scenery.add_frame_sensor(spec, site, "orientation")
    return replace(scenery.scene_of(spec.compile(), settings), exposes_dynamics=True)
