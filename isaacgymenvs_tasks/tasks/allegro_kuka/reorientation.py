"""Bring the object to one pose after another, without putting it down."""

from __future__ import annotations

from torch import Tensor

from isaacgymenvs_tasks.tasks.allegro_kuka.base import AllegroKuka, StepData
from isaacgymenvs_tasks.tasks.allegro_kuka.one_arm import OneArm
from isaacgymenvs_tasks.tasks.allegro_kuka.two_arms import TwoArms
from isaacgymenvs_tasks.tasks.geometry import rotate_vector

_MAX_FINGERTIP_DISTANCE = 1.5


class _PoseGoal(AllegroKuka):
    keypoint_signs = ((1, 1, 1), (1, 1, -1), (-1, -1, 1), (-1, -1, -1))
    success_respawns_object = False

    def sample_goal(self, mask: Tensor) -> Tensor:
        orientation = self.random_orientation()[:, None]
        return self.sample_goal_position()[:, None] + rotate_vector(
            orientation, self.keypoint_offsets
        )


class Reorientation(_PoseGoal, OneArm):
    def _compute_terminations(self, step: StepData) -> Tensor:
        out_of_reach = step.sensors.distances[:, 1:].amax(1) > _MAX_FINGERTIP_DISTANCE
        return super()._compute_terminations(step) | out_of_reach


class TwoArmsReorientation(_PoseGoal, TwoArms):
    """Fingertip distance does not terminate an episode, because one hand is often far away."""
