"""Stack the cube on a larger cube, and release it."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.robots.franka import NUM_JOINTS
from isaacgymenvs_tasks.tasks.franka import scene
from isaacgymenvs_tasks.tasks.franka.base import LIFT_HEIGHT, Franka, SensorData, compute_closeness
from isaacgymenvs_tasks.tasks.franka.settings import StackSettings
from isaacgymenvs_tasks.tasks.task import assign

_TOLERANCE = 0.02  # It applies separately to the horizontal and the vertical error.
_RELEASE_DISTANCE = 0.04  # From the grip point to the cube's center.


class StepData(NamedTuple):
    sensors: SensorData
    cube_height: Tensor  # [N]
    grip_distance: Tensor  # [N]
    goal_offset: Tensor  # [N, 3], from the cube to its stacked position


class Stack(Franka[StepData]):
    Settings = StackSettings
    settings: StackSettings
    target_size = 0.07

    @classmethod
    def add_target(cls, spec: mujoco.MjSpec) -> None:
        scene.add_cube(spec, "target", cls.target_size, (0.1, 0.2), scene.GREEN)

    def place_target(self, mask: Tensor, position: Tensor) -> None:
        # As in the original task, it spawns at the smaller cube's height, 1 cm inside the table.
        assign(self.sim.qpos[:, NUM_JOINTS + 7 :], mask, self.sample_cube_pose(position))

    def _update_state(self) -> StepData:
        sensors = self.read_sensors()
        cube_height = sensors.cube_position[:, 2]
        grip_distance = (sensors.grip_position - sensors.cube_position).norm(dim=1)
        goal_offset = sensors.target_position - sensors.cube_position
        goal_offset[:, 2] += (scene.CUBE_SIZE + self.target_size) / 2
        self.succeeded[:] = (
            (goal_offset[:, :2].norm(dim=1) < _TOLERANCE)
            & ((cube_height - scene.SPAWN_HEIGHT - self.target_size).abs() < _TOLERANCE)
            & (grip_distance > _RELEASE_DISTANCE)
        )
        return StepData(sensors, cube_height, grip_distance, goal_offset)

    def _compute_terminations(self, step: StepData) -> Tensor:
        return self.succeeded

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        sensors = step.sensors
        left_distance = (sensors.left_tip_position - sensors.cube_position).norm(dim=1)
        right_distance = (sensors.right_tip_position - sensors.cube_position).norm(dim=1)
        reach = compute_closeness((step.grip_distance + left_distance + right_distance) / 3)
        lifted = step.cube_height > LIFT_HEIGHT
        align = compute_closeness(step.goal_offset.norm(dim=1)) * lifted
        not_stacked = ~self.succeeded
        return {
            "reach": settings.distRewardScale * torch.maximum(reach, align) * not_stacked,
            "lift": settings.liftRewardScale * (lifted & not_stacked),
            "align": settings.alignRewardScale * align * not_stacked,
            "stack": settings.stackRewardScale * self.succeeded,
        }
