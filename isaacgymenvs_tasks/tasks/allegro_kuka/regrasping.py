"""Hold the object at a point in the air. After each success it respawns on the table."""

from __future__ import annotations

from torch import Tensor

from isaacgymenvs_tasks.tasks.allegro_kuka.base import AllegroKuka
from isaacgymenvs_tasks.tasks.allegro_kuka.one_arm import OneArm
from isaacgymenvs_tasks.tasks.allegro_kuka.two_arms import TwoArms


class _PointGoal(AllegroKuka):
    def sample_goal(self, mask: Tensor) -> Tensor:
        return self.sample_goal_position()[:, None]


class Regrasping(_PointGoal, OneArm):
    """The goal is above the table."""


class TwoArmsRegrasping(_PointGoal, TwoArms):
    """The goal is in front of either arm."""
