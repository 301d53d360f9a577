"""Rotate the cube to as many goal orientations as possible without dropping it."""

from __future__ import annotations

from math import pi
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from isaacgymenvs_tasks.robots import allegro_hand, shadow_hand
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.geometry import conjugate_quaternion, multiply_quaternions, to_xyzw
from isaacgymenvs_tasks.tasks.hands.scene import Layout, build_hand_scene
from isaacgymenvs_tasks.tasks.hands.settings import AllegroHandSettings, HandSettings
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

_GOAL_DEPTH = 0.04  # The goal position is this far below the cube's spawn position.
_VELOCITY_SCALE = 0.2
_FORCE_SCALE = 10.0
_BODY_STATE_SIZE = 13  # Position, quaternion, linear velocity and angular velocity.


class GoalErrors(NamedTuple):
    distance: Tensor  # [N], in meters
    angle: Tensor  # [N], in radians


class InHandReorientation(TermBasedTask[GoalErrors]):
    Settings = HandSettings
    settings: HandSettings
    layout: ClassVar[Layout]

    @classmethod
    def build_scene(cls, settings: HandSettings, num_envs: int) -> Scene:
        return build_hand_scene(cls.layout, settings)

    def set_up(self) -> None:
        model = self.sim.model
        self._observation_limit = self.settings.clipObservations
        self._num_joints = model.njnt - 1
        self._lower_limits, self._upper_limits = self.constant(model.jnt_range[:-1].T.tolist())
        self._actuated_joints = self.constant(model.actuator_trnid[:, 0].tolist()).long()
        self._spawn_position = self.constant(self.layout.spawn_position)
        self._goal_position = self._spawn_position - self.constant((0, 0, _GOAL_DEPTH))
        self.goal_orientation = self.zeros(4)
        self.last_actions = self.zeros(self.num_actions)
        self.successes = self.zeros()
        self._succeeded = self.zeros(dtype=torch.bool)
        self._dropped = self.zeros(dtype=torch.bool)

    def reset_state(self, mask: Tensor) -> None:
        settings = self.settings
        limits = self._lower_limits, self._upper_limits
        angles = settings.resetDofPosRandomInterval * self.uniform(*limits, self._num_joints)
        noise = settings.resetPositionNoise
        initial_qpos = (
            angles.clamp(*limits),  # 0 is outside the Allegro thumb's range.
            self._spawn_position + self.uniform(-noise, noise, 3),
            self._sample_orientation(),
        )
        assign(self.sim.qpos, mask, torch.cat(initial_qpos, 1))
        self._reset_goal(mask)
        for state in (self.sim.qvel, self.last_actions):
            state.masked_fill_(mask[:, None], 0)
        self.successes.masked_fill_(mask, 0)

    def apply_actions(self, actions: Tensor) -> None:
        self.last_actions.copy_(actions)
        lower = self._lower_limits[self._actuated_joints]
        upper = self._upper_limits[self._actuated_joints]
        self.sim.ctrl[:] = torch.lerp(lower, upper, (actions + 1) / 2)

    def _update_state(self) -> GoalErrors:
        distance = (self.sim.qpos[:, -7:-4].float() - self._goal_position).norm(dim=1)
        angle = 2 * self._compute_orientation_error()[:, 1:].norm(dim=1).clamp(max=1).asin()
        self._succeeded.copy_(angle <= self.settings.successTolerance)
        self._dropped.copy_(distance >= self.settings.fallDistance)
        self.successes += self._succeeded
        return GoalErrors(distance, angle)

    def _compute_terminations(self, errors: GoalErrors) -> Tensor:
        return self._dropped

    def _compute_rewards(self, errors: GoalErrors, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        return {
            "distance": settings.distRewardScale * errors.distance,
            "rotation": settings.rotRewardScale / (errors.angle + settings.rotEps),
            "action": settings.actionPenaltyScale * self.last_actions.square().sum(1),
            "goal_bonus": settings.reachGoalBonus * self._succeeded.float(),
        }

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        num_joints = self._num_joints
        num_links = len(self.layout.sensor_links)
        states, torques, wrenches = self.sim.sensordata.float().split(
            [(1 + num_links) * _BODY_STATE_SIZE, num_joints, 6 * num_links], 1
        )
        states = states.unflatten(1, (1 + num_links, _BODY_STATE_SIZE))  # The cube is first.
        states = torch.cat((states[..., :3], to_xyzw(states[..., 3:7]), states[..., 7:]), 2)
        angles = self.sim.qpos[:, :num_joints].float()
        joint_ranges = self._upper_limits - self._lower_limits
        return {
            "joint_positions": 2 * (angles - self._lower_limits) / joint_ranges - 1,
            "joint_velocities": _VELOCITY_SCALE * self.sim.qvel[:, :num_joints].float(),
            "joint_torques": _FORCE_SCALE * torques,
            "cube_pose_and_linear_velocity": states[:, 0, :-3],
            "cube_angular_velocity": _VELOCITY_SCALE * states[:, 0, -3:],
            "goal_position": self._goal_position.expand(self.num_envs, 3),
            "goal_orientation": to_xyzw(self.goal_orientation),
            "orientation_error": to_xyzw(self._compute_orientation_error()),
            "fingertip_states": states[:, 1:].flatten(1),
            # The sensors measure the wrench that the joint applies to the link, hence the sign.
            "fingertip_wrenches": -_FORCE_SCALE * wrenches,
            "last_actions": self.last_actions,
        }

    def after_score(self, done: Tensor) -> Tensor:
        if self.sim.may_select(self._succeeded):
            self._reset_goal(self._succeeded)
        return torch.zeros_like(done)

    def episode_measures(self) -> dict[str, Tensor]:
        return {"successes": self.successes.clone(), "dropped": self._dropped.float()}

    def _reset_goal(self, mask: Tensor) -> None:
        assign(self.goal_orientation, mask, self._sample_orientation())
        self.sim.mocap_quat[:, 0] = self.goal_orientation

    def _compute_orientation_error(self) -> Tensor:
        """Return the rotation [N, 4] from the goal orientation to the cube's."""
        orientation = self.sim.qpos[:, -4:].float()
        return multiply_quaternions(orientation, conjugate_quaternion(self.goal_orientation))

    def _sample_orientation(self) -> Tensor:
        """Sample Rx * Ry [N, 4] with uniform angles.

        As in the original task, the result is not uniform over rotations.
        """
        half_angles = self.uniform(-pi / 2, pi / 2, 2)
        cos_x, cos_y = half_angles.cos().unbind(1)
        sin_x, sin_y = half_angles.sin().unbind(1)
        return torch.stack((cos_x * cos_y, sin_x * cos_y, cos_x * sin_y, sin_x * sin_y), 1)


class ShadowHand(InHandReorientation):
    num_actions = shadow_hand.NUM_DRIVES
    layout = Layout(
        shadow_hand.add_shadow_hand,
        control_frequency=60,
        cube_size=0.05,
        cube_density=567,
        spawn_position=(0, -0.39, 0.6),
        sensor_links=tuple(f"{finger}_distal" for finger in shadow_hand.FINGERS),
    )


class AllegroHand(InHandReorientation):
    Settings = AllegroHandSettings
    num_actions = allegro_hand.NUM_JOINTS
    layout = Layout(
        allegro_hand.add_allegro_hand,
        control_frequency=30,
        cube_size=0.065,
        cube_density=400,
        spawn_position=(0, -0.2, 0.56),
    )

    def apply_actions(self, actions: Tensor) -> None:
        """Write the targets, and limit their offset from the joints to emulate a velocity limit.

        MuJoCo has no velocity limit, and without one a finger penetrates the cube by centimeters.
        A target that is `max_offset` ahead at every step moves its joint at the published limit,
        and still permits the drive's maximum torque.
        """
        super().apply_actions(actions)
        drive = allegro_hand.DRIVE
        time_constant = drive.damping / drive.stiffness
        max_offset = allegro_hand.SPEED_LIMIT * (time_constant + self.sim.control_dt / 2)
        angles = self.sim.qpos[:, : self._num_joints]
        self.sim.ctrl.clamp_(angles - max_offset, angles + max_offset)
