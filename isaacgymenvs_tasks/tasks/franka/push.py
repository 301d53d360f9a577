"""Slide the cube to a goal on the table without lifting it."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
from torch import Tensor

from isaacgymenvs_tasks.robots import collision
from isaacgymenvs_tasks.tasks.franka import scene
from isaacgymenvs_tasks.tasks.franka.base import LIFT_HEIGHT, Franka, compute_closeness
from isaacgymenvs_tasks.tasks.franka.settings import PushSettings
from isaacgymenvs_tasks.tasks.task import assign


class StepData(NamedTuple):
    goal_distance: Tensor  # [N], horizontal
    remaining_steps: Tensor  # [N]
    failed: Tensor  # [N]


class Push(Franka[StepData]):
    Settings = PushSettings
    settings: PushSettings
    time_limit_is_terminal = True  # Reaching the time limit is a failure with a penalty.
    target_size = scene.CUBE_SIZE

    @classmethod
    def add_target(cls, spec: mujoco.MjSpec) -> None:
        goal = spec.worldbody.add_body(name="target", mocap=True, pos=(0, 0, scene.SPAWN_HEIGHT))
        goal.add_site(name="target")
        goal.add_geom(  # A marker on the table, below the goal position of the cube's center.
            type=mujoco.mjtGeom.mjGEOM_CYLINDER,
            pos=(0, 0, -scene.CUBE_SIZE / 2),
            size=(0.035, 0.001, 0),
            rgba=scene.GREEN,
            **collision.VISUAL,
        )

    def place_target(self, mask: Tensor, position: Tensor) -> None:
        assign(self.sim.mocap_pos[:, 0, :2], mask, position)

    def _update_state(self) -> StepData:
        sensors = self.read_sensors()
        goal_distance = (sensors.target_position - sensors.cube_position)[:, :2].norm(dim=1)
        self.succeeded[:] = goal_distance < self.settings.goalTolerance
        remaining_steps = self.episode_length - self.clock
        lifted = sensors.cube_position[:, 2] > LIFT_HEIGHT
        failed = (lifted | (remaining_steps <= 1)) & ~self.succeeded
        return StepData(goal_distance, remaining_steps, failed)

    def _compute_terminations(self, step: StepData) -> Tensor:
        return self.succeeded | step.failed

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        closeness = compute_closeness(step.goal_distance)
        return {
            "closeness": settings.closenessRewardScale * closeness * ~terminated,
            "goal": settings.goalRewardScale * step.remaining_steps * self.succeeded,
            "failure": settings.failurePenaltyScale * (closeness - 1) * step.failed,
        }
