"""Two arms face each other along a table. Half of the goals are out of the nearer arm's reach."""

from __future__ import annotations

from math import pi

from torch import Tensor

from isaacgymenvs_tasks.robots.kuka_allegro import Mount
from isaacgymenvs_tasks.tasks.allegro_kuka.base import AllegroKuka
from isaacgymenvs_tasks.tasks.allegro_kuka.scene import Layout


class TwoArms(AllegroKuka):
    layout = Layout(
        mounts=(Mount((-1.1, 0, 0), pi / 2, "left_"), Mount((1.1, 0, 0), -pi / 2, "right_")),
        initial_arm_angles=(-1.571, 1.571, 0.0, 1.6, 0.0, 1.485, 2.358),
        table_length=1.1,
        # These are for the right side. Each sample is mirrored to the left with probability 0.5.
        spawn_position=(0.35, 0.0, 0.63),
        goal_volume=((0.55, -0.5, 0.68), (0.95, 0.5, 1.05)),
        camera=((0.6, -2.3, 1.4), (0.08, 0, 0.62)),
    )
    observes_closest_fingertips = False
    approach_ends_on_lift = False  # It moves the empty hand closer for a handover.

    def sample_goal_position(self) -> Tensor:
        return self._mirror_randomly(super().sample_goal_position())

    def sample_spawn_position(self) -> Tensor:
        return self._mirror_randomly(super().sample_spawn_position())

    def _mirror_randomly(self, positions: Tensor) -> Tensor:
        positions[:, 0] *= self.sample_sign()
        return positions
