"""Two-arm reorientation with a wall across the table. The wall has a slot, and open sides."""

from __future__ import annotations

import mujoco

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.tasks.allegro_kuka.reorientation import TwoArmsReorientation
from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings

_THICKNESS = 0.05
_WIDTH = 0.4
_HEIGHTS = {"lower_wall": (0.5, 0.8), "upper_wall": (1.0, 2.0)}


class TwoArmsObstacle(TwoArmsReorientation):
    @classmethod
    def build_spec(cls, settings: AllegroKukaSettings) -> mujoco.MjSpec:
        spec = super().build_spec(settings)
        for name, (bottom, top) in _HEIGHTS.items():
            spec.worldbody.add_geom(
                name=name,
                type=mujoco.mjtGeom.mjGEOM_BOX,
                pos=(0, 0, (bottom + top) / 2),
                size=(_THICKNESS / 2, _WIDTH / 2, (top - bottom) / 2),
                rgba=(0.3, 0.7, 0.4, 1),
                **collision.FIXTURE,
            )
        return spec
