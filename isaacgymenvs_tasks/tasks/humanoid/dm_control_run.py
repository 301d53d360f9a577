"""dm_control's humanoid run: stand up after a fall, and run in any direction."""

from __future__ import annotations

from math import log
from typing import NamedTuple

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.robots.humanoid import DM_CONTROL, NUM_JOINTS
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.humanoid.initial_poses import sample_contact_free_angles
from isaacgymenvs_tasks.tasks.humanoid.scene import build_humanoid_spec
from isaacgymenvs_tasks.tasks.humanoid.settings import DMCHumanoidSettings
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

CONTROL_DT = 0.025
_EXTREMITIES = ("left_hand", "left_foot", "right_hand", "right_foot")
_STANDING_HEAD_HEIGHT = 1.4
_STANDING_MARGIN = 0.35  # The standing factor is 0.1 this far below the standing height.
_UPRIGHT_COSINE = 0.9  # The cosine of the largest tilt without a penalty.


class StepData(NamedTuple):
    head_height: Tensor  # [N]
    speed: Tensor  # [N], horizontal, of the center of mass
    tilt_cosine: Tensor  # [N]


class DMCHumanoidRun(TermBasedTask[StepData]):
    Settings = DMCHumanoidSettings
    settings: DMCHumanoidSettings
    num_actions = NUM_JOINTS

    @classmethod
    def build_scene(cls, settings: DMCHumanoidSettings, num_envs: int) -> Scene:
        spec = build_humanoid_spec(settings, CONTROL_DT, DM_CONTROL)

        def add_torso_frame_sensor(site: str, sensor_type: mujoco.mjtSensor) -> None:
            spec.add_sensor(
                name=site,
                type=sensor_type,
                objtype=mujoco.mjtObj.mjOBJ_SITE,
                objname=site,
                reftype=mujoco.mjtObj.mjOBJ_SITE,
                refname="torso",
            )

        scenery.add_frame_sensor(spec, "head", "position")
        for site in _EXTREMITIES:
            add_torso_frame_sensor(site, mujoco.mjtSensor.mjSENS_FRAMEPOS)
        spec.worldbody.add_site(name="vertical", group=5)
        add_torso_frame_sensor("vertical", mujoco.mjtSensor.mjSENS_FRAMEZAXIS)
        spec.add_sensor(
            name="com_velocity",
            type=mujoco.mjtSensor.mjSENS_SUBTREELINVEL,
            objtype=mujoco.mjtObj.mjOBJ_BODY,
            objname="torso",
        )
        return scenery.scene_of(spec.compile(), settings)

    def set_up(self) -> None:
        sim = self.sim
        self._head_height_column = sim.sensor_columns("head_position").start + 2
        self._velocity_columns = sim.sensor_columns("com_velocity")
        self._vertical_columns = sim.sensor_columns("vertical")
        self._feature_columns = sim.sensor_columns(_EXTREMITIES[0], "com_velocity")
        self._initial_position = self.constant(sim.model.qpos0[:3].tolist())
        self._initial_angles = sample_contact_free_angles(
            sim.model, self.settings.startPoses, self.generator
        )
        self._head_height_sum = self.zeros()
        self._speed_sum = self.zeros()

    def reset_state(self, mask: Tensor) -> None:
        sim = self.sim
        assign(sim.qpos[:, :3], mask, self._initial_position)
        # As in dm_control, this is not uniform over rotations. No limb reaches the floor from the
        # initial height, so a pose is contact-free in every orientation.
        assign(sim.qpos[:, 3:7], mask, torch.nn.functional.normalize(self.uniform(0, 1, 4), dim=1))
        num_poses = len(self._initial_angles)
        pose_indices = self.uniform(0, num_poses).long().clamp_(max=num_poses - 1)
        assign(sim.qpos[:, 7:], mask, self._initial_angles.index_select(0, pose_indices))
        sim.qvel.masked_fill_(mask[:, None], 0)
        self._head_height_sum.masked_fill_(mask, 0)
        self._speed_sum.masked_fill_(mask, 0)

    def apply_actions(self, actions: Tensor) -> None:
        self.sim.ctrl[:] = actions

    def _update_state(self) -> StepData:
        sensordata = self.sim.sensordata.float()
        head_height = sensordata[:, self._head_height_column]
        speed = sensordata[:, self._velocity_columns][:, :2].norm(dim=1)
        self._head_height_sum += head_height
        self._speed_sum += speed
        return StepData(head_height, speed, sensordata[:, self._vertical_columns][:, 2])

    def _compute_terminations(self, step: StepData) -> Tensor:
        return self.zeros(dtype=torch.bool)

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        height_error = (_STANDING_HEAD_HEIGHT - step.head_height).clamp_(min=0) / _STANDING_MARGIN
        standing = (log(0.1) * height_error.square()).exp()
        upright = ((1 + step.tilt_cosine) / (1 + _UPRIGHT_COSINE)).clamp_(0, 1)
        small_control = 1 - self.sim.ctrl.float().square().mean(1) / 5
        moving = (1 + 5 * (step.speed / self.settings.runSpeed).clamp_(max=1)) / 6
        return {"run": standing * upright * small_control * moving}

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        sim = self.sim
        return {
            "joint_positions": sim.qpos[:, 7:].float(),
            "head_height": sim.sensordata[:, self._head_height_column, None].float(),
            # The extremities and the vertical in the torso frame, then the center of mass velocity.
            "body_features": sim.sensordata[:, self._feature_columns].float(),
            "velocities": sim.qvel.float(),
        }

    def episode_measures(self) -> dict[str, Tensor]:
        return {
            "head_height": self._head_height_sum / self.clock,
            "speed": self._speed_sum / self.clock,
        }
