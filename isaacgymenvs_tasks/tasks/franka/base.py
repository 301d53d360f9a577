"""The control, reset and observations that Stack and Push share."""

from __future__ import annotations

from abc import abstractmethod
from math import pi, sqrt
from typing import ClassVar, NamedTuple

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.robots import franka as robot
from isaacgymenvs_tasks.robots.franka import NUM_ARM_JOINTS, NUM_JOINTS
from isaacgymenvs_tasks.sim.kinematic_chain import KinematicChain
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.franka import control, scene
from isaacgymenvs_tasks.tasks.franka.settings import FrankaSettings
from isaacgymenvs_tasks.tasks.geometry import to_xyzw
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import StepDataT, TermBasedTask

LIFT_HEIGHT = scene.TABLE_HEIGHT + 0.09  # A cube whose center is above this counts as lifted.

_ARM = slice(0, NUM_ARM_JOINTS)
_FINGERS = slice(NUM_ARM_JOINTS, NUM_JOINTS)
_DEFAULT_ANGLES = (0.0, 0.1963, 0.0, -2.618, 0.0, 2.9416, 0.7854)
_INITIAL_FINGER_POSITION = 0.035
_ACTION_SCALE = (0.1, 0.1, 0.1, 0.5, 0.5, 0.5)  # The pose error at an action of 1, in m and rad.
# Both controllers are critically damped.
_HAND_STIFFNESS = 150.0
_POSTURE_STIFFNESS = 10.0
# With the default noise, at most 37% of samples are rejected, and all 16 once in 10^7 resets.
_NUM_POSITION_SAMPLES = 16


class SensorData(NamedTuple):
    """World-frame sensor values."""

    cube_position: Tensor  # [N, 3]
    target_position: Tensor  # [N, 3], of the other cube or the goal
    hand_position: Tensor  # [N, 3]
    grip_position: Tensor  # [N, 3]
    left_tip_position: Tensor  # [N, 3]
    right_tip_position: Tensor  # [N, 3]
    cube_orientation: Tensor  # [N, 4]
    grip_orientation: Tensor  # [N, 4]


def compute_closeness(distance: Tensor) -> Tensor:
    """Map a distance to (0, 1]: 1 at a distance of 0, and about 0.25 at 10 cm."""
    return 1 - torch.tanh(10 * distance)


class Franka(TermBasedTask[StepDataT]):
    settings: FrankaSettings
    num_actions = 7
    target_size: ClassVar[float]

    @classmethod
    def build_scene(cls, settings: FrankaSettings, num_envs: int) -> Scene:
        spec = scene.build_tabletop_spec(settings)
        cls.add_target(spec)
        return scene.compile_scene(spec, settings)

    @classmethod
    @abstractmethod
    def add_target(cls, spec: mujoco.MjSpec) -> None:
        """Add a body that has a site named `target`."""

    @abstractmethod
    def place_target(self, mask: Tensor, position: Tensor) -> None:
        """Move the target to `position` [N, 2] on the table, in the environments of `mask` [N]."""

    def set_up(self) -> None:
        sim = self.sim
        self._observation_limit = self.settings.clipObservations
        self.arm = KinematicChain(sim, "hand")
        self._position_columns = sim.sensor_columns("cube_position", "right_tip_position")
        self._orientation_columns = sim.sensor_columns("cube_orientation", "grip_orientation")
        self._lower_limits, self._upper_limits = self.constant(sim.model.jnt_range[_ARM].T.tolist())
        self._default_angles = self.constant(_DEFAULT_ANGLES)
        self._action_scale = self.constant(_ACTION_SCALE)
        self._effort_limits = self.constant(robot.ARM_EFFORTS)
        self._speed_limits = self.constant(robot.ARM_SPEED_LIMITS)
        self.succeeded = self.zeros(dtype=torch.bool)

    def reset_state(self, mask: Tensor) -> None:
        sim = self.sim
        position_noise = self.settings.startPositionNoise
        target_position = self.uniform(-position_noise, position_noise, 2)
        self.place_target(mask, target_position)
        cube_pose = self.sample_cube_pose(self._sample_cube_position(target_position))
        assign(sim.qpos[:, NUM_JOINTS : NUM_JOINTS + 7], mask, cube_pose)
        angle_noise = self.settings.frankaDofNoise
        angles = self._default_angles + self.uniform(-angle_noise, angle_noise, NUM_ARM_JOINTS)
        assign(sim.qpos[:, _ARM], mask, angles.clamp_(self._lower_limits, self._upper_limits))
        for field in (sim.qpos, sim.ctrl):
            field[:, _FINGERS].masked_fill_(mask[:, None], _INITIAL_FINGER_POSITION)
        sim.qvel.masked_fill_(mask[:, None], 0)

    def apply_actions(self, actions: Tensor) -> None:
        self._control_arm(actions[:, :6] * self._action_scale)
        self._control_fingers(actions[:, 6:] >= 0)

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        sensors = self.read_sensors()
        return {
            "cube_orientation": to_xyzw(sensors.cube_orientation),
            "cube_position": sensors.cube_position,
            "cube_to_target": sensors.target_position - sensors.cube_position,
            "grip_position": sensors.grip_position,
            "grip_orientation": to_xyzw(sensors.grip_orientation),
            "finger_positions": self.sim.qpos[:, _FINGERS].float(),
        }

    def episode_measures(self) -> dict[str, Tensor]:
        return {"successes": self.succeeded.float()}

    def read_sensors(self) -> SensorData:
        sensordata = self.sim.sensordata.float()
        positions = sensordata[:, self._position_columns]
        orientations = sensordata[:, self._orientation_columns]
        return SensorData(*positions.split(3, 1), *orientations.split(4, 1))

    def sample_cube_pose(self, position: Tensor) -> Tensor:
        """Return upright poses [N, 7] at `position` [N, 2] on the table, with a random yaw."""
        half_range = self.settings.startRotationNoise / 2
        half_yaw = self.uniform(-half_range, half_range)
        pose = self.zeros(7)
        pose[:, :2] = position
        pose[:, 2].fill_(scene.SPAWN_HEIGHT)
        pose[:, 3] = half_yaw.cos()
        pose[:, 6] = half_yaw.sin()
        return pose

    def _sample_cube_position(self, target_position: Tensor) -> Tensor:
        """Sample positions [N, 2] away from `target_position` [N, 2], by bounded rejection.

        If all samples are rejected, the result is the farthest corner of the range. The validation
        of `startPositionNoise` guarantees that this corner is far enough from the target.
        """
        noise = self.settings.startPositionNoise
        min_distance = sqrt(2) * (scene.CUBE_SIZE + self.target_size)
        samples = self.uniform(-noise, noise, 2, _NUM_POSITION_SAMPLES)
        is_valid = (samples - target_position[..., None]).square_().sum(1) >= min_distance**2
        any_valid, first_index = is_valid.max(1, keepdim=True)
        first_valid = samples.take_along_dim(first_index[..., None], 2)[..., 0]
        return torch.where(any_valid, first_valid, torch.where(target_position < 0, noise, -noise))

    def _control_arm(self, pose_error: Tensor) -> None:
        """Write the operational-space control torques for `pose_error` [N, 6]."""
        sim = self.sim
        sensors = self.read_sensors()
        joint_velocities = sim.qvel[:, _ARM].float()
        # As in the original task, this uses the hand's Jacobian and the grip point's velocity.
        jacobian = self.arm.compute_jacobian(sensors.hand_position)
        velocity = control.matmul(jacobian, joint_velocities[..., None])[..., 0]
        hand_to_grip = sensors.grip_position - sensors.hand_position
        velocity[:, :3] += torch.linalg.cross(velocity[:, 3:], hand_to_grip)
        posture_error = (self._default_angles - sim.qpos[:, _ARM].float() + pi) % (2 * pi) - pi
        inertia = control.FactoredMatrix.factorize(self.arm.compute_mass_matrix())
        torques = control.compute_operational_space_torques(
            inertia,
            jacobian,
            _HAND_STIFFNESS * pose_error - 2 * sqrt(_HAND_STIFFNESS) * velocity,
            _POSTURE_STIFFNESS * posture_error - 2 * sqrt(_POSTURE_STIFFNESS) * joint_velocities,
        ).clamp_(-self._effort_limits, self._effort_limits)
        torques += control.compute_braking_torques(
            inertia, torques, joint_velocities, self._speed_limits, sim.control_dt
        )
        sim.ctrl[:, _ARM] = torques.clamp_(-self._effort_limits, self._effort_limits)

    def _control_fingers(self, is_opening: Tensor) -> None:
        """Move the finger targets at the speed limit, outward where `is_opening` [N, 1] is set.

        A target continues past a grasped cube until the grip reaches its maximum force. On a
        reversal it restarts from the finger's position, so that a release has no delay.
        """
        targets = self.sim.ctrl[:, _FINGERS]
        positions = self.sim.qpos[:, _FINGERS]
        step_size = robot.FINGER_SPEED_LIMIT * self.sim.control_dt
        opened = targets.maximum(positions) + step_size
        closed = targets.minimum(positions) - step_size
        targets.copy_(torch.where(is_opening, opened, closed).clamp_(0, robot.FINGER_TRAVEL))
