"""A planar arm moves its tip to a goal."""

from __future__ import annotations

from dataclasses import dataclass
from math import pi
from pathlib import Path

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.scenery import scene_of
from isaacgymenvs_tasks.tasks.settings import TaskSettings
from isaacgymenvs_tasks.tasks.task import Task, assign


@dataclass
class ReacherSettings(TaskSettings):
    goalTolerance: float
    effortCost: float


class Reacher(Task):
    Settings = ReacherSettings
    settings: ReacherSettings
    num_observations = 8
    num_actions = 2

    @classmethod
    def build_scene(cls, settings: ReacherSettings, num_envs: int) -> Scene:
        model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("arm.xml")))
        return scene_of(model, settings)

    def set_up(self) -> None:
        self._tip_columns = self.sim.sensor_columns("tip")

    def reset_state(self, mask: Tensor) -> None:
        assign(self.sim.qpos, mask, self.uniform(-pi / 2, pi / 2, 2))
        assign(self.sim.qvel, mask, self.zeros(2))
        assign(self.sim.mocap_pos[:, 0, :2], mask, self.uniform(-0.25, 0.25, 2))

    def apply_actions(self, actions: Tensor) -> None:
        self.sim.ctrl[:] = actions

    def score(self) -> tuple[dict[str, Tensor], Tensor]:
        effort = self.sim.ctrl.float().square().sum(1)
        terms = {
            "distance": -self._compute_goal_offset().norm(dim=1),
            "effort": -self.settings.effortCost * effort,
        }
        return terms, self.zeros(dtype=torch.bool)  # Only the time limit ends an episode.

    def observe(self, reward: Tensor) -> Tensor:
        angles = self.sim.qpos.float()
        velocities = self.sim.qvel.float()
        return torch.cat((angles.cos(), angles.sin(), velocities, self._compute_goal_offset()), 1)

    def episode_measures(self) -> dict[str, Tensor]:
        distance = self._compute_goal_offset().norm(dim=1)
        return {"reached": (distance < self.settings.goalTolerance).float()}

    def _compute_goal_offset(self) -> Tensor:
        """Return the offset [N, 2] from the tip to the goal."""
        tip_position = self.sim.sensordata[:, self._tip_columns]
        return (self.sim.mocap_pos[:, 0] - tip_position)[:, :2].float()
