"""Throw the object into a bucket that is fixed in the air beside the table."""

from __future__ import annotations

from math import atan2, cos, hypot, pi, sin, tan

import mujoco
import numpy as np
import torch
from torch import Tensor

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.tasks.allegro_kuka.one_arm import OneArm
from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings
from isaacgymenvs_tasks.tasks.task import assign

_GOAL_ABOVE_BASE = 0.05
_NUM_SIDES = 12
_HEIGHT = 0.198
_FLOOR_THICKNESS = 0.01
_WALL_THICKNESS = 0.016
# A thrown object covers 5 cm in a physics step and would tunnel through the published floor, so
# the floor extends this far below the bucket's origin.
_FLOOR_EXTENSION = 0.08
# Both radii are measured to the middle of the wall.
_BASE_RADIUS = 0.076
_RIM_RADIUS = 0.11


class Throw(OneArm):
    @classmethod
    def build_spec(cls, settings: AllegroKukaSettings) -> mujoco.MjSpec:
        spec = super().build_spec(settings)
        _add_bucket(spec)
        return spec

    def sample_goal(self, mask: Tensor) -> Tensor:
        sign = self.sample_sign()
        x = sign * self.uniform(0.5, 0.9)
        y = self.uniform(-1, 0.7)
        z = self.uniform(0, 1)
        assign(self.sim.mocap_pos[:, 0], mask, torch.stack((x, y, z), 1))
        return torch.stack((x, y, z + _GOAL_ABOVE_BASE), 1)[:, None]


def _add_bucket(spec: mujoco.MjSpec) -> None:
    """Add an open, tapered bucket that consists of boxes."""
    bucket = spec.worldbody.add_body(name="bucket", mocap=True, pos=(0.7, 0, 0.5))

    def add_box(position: tuple, size: tuple, pitch: float, yaw: float) -> None:
        orientation = np.empty(4)
        mujoco.mju_euler2Quat(orientation, np.array((0, pitch, yaw)), "XYZ")
        bucket.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=position,
            size=size,
            quat=orientation,
            rgba=(0.3, 0.7, 0.4, 1),
            **collision.FIXTURE,
        )

    radius_difference = _RIM_RADIUS - _BASE_RADIUS
    mean_radius = (_RIM_RADIUS + _BASE_RADIUS) / 2
    wall_size = (
        _WALL_THICKNESS / 2,
        _RIM_RADIUS * tan(pi / _NUM_SIDES),
        hypot(_HEIGHT, radius_difference) / 2,
    )
    for index in range(_NUM_SIDES):
        yaw = 2 * pi * index / _NUM_SIDES
        center = (mean_radius * cos(yaw), mean_radius * sin(yaw), _HEIGHT / 2)
        add_box(center, wall_size, atan2(radius_difference, _HEIGHT), yaw)
    # Three rotated boxes form a hexagonal floor that reaches the wall on every side.
    floor_size = (0.071, 0.071 * tan(pi / 6), (_FLOOR_THICKNESS + _FLOOR_EXTENSION) / 2)
    for index in range(3):
        add_box((0, 0, (_FLOOR_THICKNESS - _FLOOR_EXTENSION) / 2), floor_size, 0, index * pi / 3)
