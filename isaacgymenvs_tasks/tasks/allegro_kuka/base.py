"""The base class of the AllegroKuka tasks, for any goal type and number of arms."""

from __future__ import annotations

from abc import abstractmethod
from math import log
from typing import ClassVar, NamedTuple, Sequence

import mujoco
import torch
from torch import Tensor

from isaacgymenvs_tasks.robots import kuka_allegro as robot
from isaacgymenvs_tasks.robots.kuka_allegro import FINGERS, NUM_ARM_JOINTS, NUM_JOINTS
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.allegro_kuka import scene
from isaacgymenvs_tasks.tasks.allegro_kuka.curriculum import ToleranceCurriculum
from isaacgymenvs_tasks.tasks.allegro_kuka.objects import generate_object_scales
from isaacgymenvs_tasks.tasks.allegro_kuka.settings import AllegroKukaSettings
from isaacgymenvs_tasks.tasks.geometry import rotate_vector, to_xyzw
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

_LIFT_REFERENCE_HEIGHT = 0.58
_FALL_HEIGHT = 0.1
# Random forces are scaled by the same mass for every object, as in the original task.
_FORCE_REFERENCE_MASS = 0.15
# An object counts as held after this many consecutive steps above the lift height near a palm.
_MIN_HOLD_STEPS = 30
_MAX_HOLD_DISTANCE = 0.2


class SensorData(NamedTuple):
    """World-frame sensor values and the distances derived from them, for A arms and K keypoints."""

    palm_positions: Tensor  # [N, A, 3]
    fingertip_positions: Tensor  # [N, A, 4, 3]
    object_position: Tensor  # [N, 3]
    body_states: Tensor
    """The quaternion, linear and angular velocity [N, A + 1, 10] of each wrist, then the object."""
    keypoints: Tensor  # [N, K, 3]
    goal_errors: Tensor  # [N, K, 3]
    distances: Tensor
    """The largest keypoint error, then each fingertip's distance to the object [N, 1 + 4A]."""


class StepData(NamedTuple):
    sensors: SensorData
    lift_height: Tensor  # [N]
    just_lifted: Tensor  # [N]
    near_goal: Tensor  # [N]
    distance_gains: Tensor
    """The decrease [N, 1 + 4A] of the running minima of `sensors.distances` in this step."""


class AllegroKuka(TermBasedTask[StepData]):
    Settings: ClassVar[type[AllegroKukaSettings]] = AllegroKukaSettings
    settings: AllegroKukaSettings
    time_limit_is_terminal = True  # The policy observes the step count.
    layout: ClassVar[scene.Layout]
    observes_closest_fingertips: ClassVar[bool]
    approach_ends_on_lift: ClassVar[bool]
    keypoint_signs: ClassVar[tuple[tuple[int, int, int], ...]] = ((0, 0, 0),)
    success_respawns_object: ClassVar[bool] = True

    @classmethod
    def build_scene(cls, settings: AllegroKukaSettings, num_envs: int) -> Scene:
        return scene.compile_scene(cls.build_spec(settings), settings, num_envs)

    @classmethod
    def build_spec(cls, settings: AllegroKukaSettings) -> mujoco.MjSpec:
        """Return the uncompiled model, to which a subclass can add elements."""
        return scene.build_tabletop_spec(cls.layout, settings)

    def set_up(self) -> None:
        settings = self.settings
        sim = self.sim
        mounts = self.layout.mounts
        self._num_joints = len(mounts) * NUM_JOINTS
        self.num_actions = self._num_joints
        self._observation_limit = settings.clampAbsObservations
        num_distances = 1 + len(mounts) * len(FINGERS)
        self._num_observed_distances = num_distances if self.observes_closest_fingertips else 1

        prefix = mounts[0].prefix
        self._position_columns = sim.sensor_columns(f"{prefix}palm_position", "object_position")
        self._body_state_columns = sim.sensor_columns(
            f"{prefix}wrist_orientation", "object_angular_velocity"
        )
        self._object_body_id = sim.model.body("object").id
        joint_ranges = self.constant(sim.model.jnt_range[: self._num_joints].T.tolist())
        self._lower_limits, self._upper_limits = joint_ranges
        self._goal_low, self._goal_high = self.constant(self.layout.goal_volume)

        # MuJoCo has no velocity limit, but a PD drive settles at the limit velocity when its target
        # is `limit * damping / stiffness` ahead of the joint.
        arm_time_constant = robot.DAMPING / robot.STIFFNESS
        finger_time_constant = settings.fingerDrive.damping / settings.fingerDrive.stiffness
        self._max_target_offsets = self._build_joint_constant(
            [robot.ARM_SPEED_LIMIT * arm_time_constant] * NUM_ARM_JOINTS,
            robot.FINGER_SPEED_LIMIT * finger_time_constant,
        )
        default_angles = self._build_joint_constant(self.layout.initial_arm_angles, 0.0)
        noise_fractions = self._build_joint_constant(
            [settings.resetDofPosRandomIntervalArm] * NUM_ARM_JOINTS,
            settings.resetDofPosRandomIntervalFingers,
        )
        self._initial_angle_range = (
            default_angles.lerp(self._lower_limits, noise_fractions),
            default_angles.lerp(self._upper_limits, noise_fractions),
        )
        spawn_position = self.constant(self.layout.spawn_position)
        noise = self.constant([getattr(settings, f"resetPositionNoise{axis}") for axis in "XYZ"])
        self._spawn_range = spawn_position - noise, spawn_position + noise

        scales = self.constant(generate_object_scales(settings).tolist())
        self.object_scales = scales[torch.arange(self.num_envs, device=self.device) % len(scales)]
        extents = self.object_scales * settings.objectBaseSize / 2 * settings.keypointScale
        self.keypoint_offsets = self.constant(self.keypoint_signs) * extents[:, None]  # [N, K, 3]

        self.tolerance_curriculum = ToleranceCurriculum(settings, self.num_envs, self.device)
        self.goal_keypoints = torch.zeros_like(self.keypoint_offsets)
        # The running minima of SensorData.distances. A reset or a new goal sets them to inf.
        self.min_distances = self.zeros(num_distances)
        self.lifted = self.zeros(dtype=torch.bool)
        self.near_goal_steps = self.zeros()
        self.successes = self.zeros()
        self.force = self.zeros(3)
        self.force_probability = self.zeros()
        self._succeeded = self.zeros(dtype=torch.bool)
        self._ever_lifted = self.zeros(dtype=torch.bool)
        self._hold_steps = self.zeros()
        self._max_hold_steps = self.zeros()
        # Observations contain the progress from before `_update_state`, unless it was cleared.
        self._observed_progress = torch.zeros_like(self._compute_progress())
        self._progress_cleared = self.zeros(dtype=torch.bool)

    def reset_state(self, mask: Tensor) -> None:
        settings = self.settings
        num_joints = self._num_joints
        angles = self.uniform(*self._initial_angle_range, num_joints)
        # The default angle of the first thumb joint is below its lower limit.
        angles.clamp_(self._lower_limits, self._upper_limits)
        assign(self.sim.qpos[:, :num_joints], mask, angles)
        max_speed = settings.resetDofVelRandomInterval
        assign(self.sim.qvel[:, :num_joints], mask, self.uniform(-max_speed, max_speed, num_joints))
        low, high = settings.forceProbRange
        assign(self.force_probability, mask, self.uniform(log(low), log(high)).exp_())
        self.force.masked_fill_(mask[:, None], 0)
        for counter in (self.successes, self._ever_lifted, self._hold_steps, self._max_hold_steps):
            counter.masked_fill_(mask, 0)
        self._spawn_object(mask)
        self._reset_goal(mask)

    def apply_actions(self, actions: Tensor) -> None:
        settings = self.settings
        sim = self.sim
        targets = self._lower_limits.lerp(self._upper_limits, (actions + 1) / 2)
        angles = sim.qpos[:, : self._num_joints].float()
        max_offsets = self._max_target_offsets
        sim.ctrl[:] = targets.clamp_(angles - max_offsets, angles + max_offsets)

        if settings.forceScale:
            self.force *= settings.forceDecay ** (sim.control_dt / settings.forceDecayInterval)
            pushed = self.uniform(0, 1) < self.force_probability
            force_std = settings.forceScale * _FORCE_REFERENCE_MASS
            assign(self.force, pushed, self.normal(3) * force_std)
            orientation = sim.qpos[:, self._num_joints + 3 :].float()
            sim.xfrc_applied[:, self._object_body_id, :3] = rotate_vector(orientation, self.force)

    def _update_state(self) -> StepData:
        settings = self.settings
        self._limit_finger_speeds()
        sensors = self.read_sensors()
        self._observed_progress.copy_(self._compute_progress())
        self._progress_cleared.zero_()

        lift_height = sensors.object_position[:, 2] - _LIFT_REFERENCE_HEIGHT
        above_threshold = lift_height > settings.liftingBonusThreshold
        just_lifted = above_threshold & ~self.lifted
        self.lifted |= above_threshold
        self._ever_lifted |= above_threshold

        palm_distances = (sensors.object_position[:, None] - sensors.palm_positions).norm(dim=2)
        in_hand = above_threshold & (palm_distances.amin(1) < _MAX_HOLD_DISTANCE)
        self._hold_steps.add_(1).mul_(in_hand)
        self._max_hold_steps.clamp_(min=self._hold_steps)

        distance_gains = (self.min_distances - sensors.distances).clamp_(min=0)
        self.min_distances.clamp_(max=sensors.distances)

        tolerance = self.tolerance_curriculum.tolerance * settings.keypointScale
        near_goal = sensors.distances[:, 0] <= tolerance
        self.near_goal_steps += near_goal  # Leaving the goal does not reset the count.
        torch.ge(self.near_goal_steps, settings.successSteps, out=self._succeeded)
        self.successes += self._succeeded
        self.clock.masked_fill_(self._succeeded, 0)  # The time limit applies to each goal.
        return StepData(sensors, lift_height, just_lifted, near_goal, distance_gains)

    def _compute_terminations(self, step: StepData) -> Tensor:
        dropped = step.sensors.object_position[:, 2] < _FALL_HEIGHT
        return dropped | (self.successes >= self.settings.maxConsecutiveSuccesses)

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        on_table = ~self.lifted
        approach = settings.distanceDeltaRewScale * step.distance_gains[:, 1:].sum(1)
        return {
            "approach": approach * on_table if self.approach_ends_on_lift else approach,
            "lift": settings.liftingRewScale * step.lift_height.clamp(0, 0.5) * on_table,
            "lift_bonus": settings.liftingBonus * step.just_lifted,
            "goal_progress": settings.keypointRewScale * step.distance_gains[:, 0] * self.lifted,
            "goal_bonus": settings.reachGoalBonus / settings.successSteps * step.near_goal,
        }

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        sensors = self.read_sensors()
        self._initialize_cleared_progress(sensors)
        angles = self.sim.qpos[:, : self._num_joints].float()
        joint_ranges = self._upper_limits - self._lower_limits
        palms = sensors.palm_positions[:, :, None]
        states = sensors.body_states
        return {
            "joint_positions": 2 * (angles - self._lower_limits) / joint_ranges - 1,
            "joint_velocities": self.sim.qvel[:, : self._num_joints].float(),
            "palm_positions": sensors.palm_positions.flatten(1),
            "body_states": torch.cat((to_xyzw(states[..., :4]), states[..., 4:]), 2).flatten(1),
            "fingertips_from_palm": (sensors.fingertip_positions - palms).flatten(1),
            "keypoints_from_palm": (sensors.keypoints[:, None] - palms).flatten(1),
            "goal_errors": sensors.goal_errors.flatten(1),
            "object_scales": self.object_scales,
            "progress": self._observed_progress,
            "reward": 0.01 * reward[:, None],
        }

    def after_score(self, done: Tensor) -> Tensor:
        self.tolerance_curriculum.step(self.successes, done)
        if self.sim.may_select(self._succeeded):
            if self.success_respawns_object:
                self._spawn_object(self._succeeded)
            self._reset_goal(self._succeeded)
        return self._succeeded

    def episode_measures(self) -> dict[str, Tensor]:
        return {
            "successes": self.successes.clone(),
            "lifted": self._ever_lifted.float(),
            "held": (self._max_hold_steps >= _MIN_HOLD_STEPS).float(),
        }

    def curriculum(self) -> dict[str, Tensor]:
        curriculum = self.tolerance_curriculum
        return {"success_tolerance": curriculum.tolerance, "curriculum_stage": curriculum.stage}

    def read_sensors(self) -> SensorData:
        sensordata = self.sim.sensordata.float()
        positions = sensordata[:, self._position_columns].unflatten(1, (-1, 3))
        hand_positions = positions[:, :-1].unflatten(1, (-1, 1 + len(FINGERS)))
        fingertip_positions = hand_positions[:, :, 1:]
        center = positions[:, -1:]
        body_states = sensordata[:, self._body_state_columns].unflatten(1, (-1, 10))
        keypoints = center
        if len(self.keypoint_signs) > 1:
            keypoints = center + rotate_vector(body_states[:, -1:, :4], self.keypoint_offsets)
        goal_errors = keypoints - self.goal_keypoints
        max_goal_error = goal_errors.norm(dim=2).amax(1, keepdim=True)
        fingertip_distances = (fingertip_positions - center[:, None]).norm(dim=3).flatten(1)
        return SensorData(
            palm_positions=hand_positions[:, :, 0],
            fingertip_positions=fingertip_positions,
            object_position=center[:, 0],
            body_states=body_states,
            keypoints=keypoints,
            goal_errors=goal_errors,
            distances=torch.cat((max_goal_error, fingertip_distances), 1),
        )

    @abstractmethod
    def sample_goal(self, mask: Tensor) -> Tensor:
        """Return new goal keypoints [N, K, 3]. Only the rows in `mask` [N] are used."""

    def sample_goal_position(self) -> Tensor:
        """Sample positions [N, 3] uniformly from the goal volume."""
        return self.uniform(self._goal_low, self._goal_high, 3)

    def sample_spawn_position(self) -> Tensor:
        """Sample initial positions [N, 3] for the object."""
        return self.uniform(*self._spawn_range, 3)

    def sample_sign(self) -> Tensor:
        """Sample [N] values that are -1 or 1 with equal probability."""
        return torch.where(self.uniform(0, 1) < 0.5, -1.0, 1.0)

    def _build_joint_constant(self, arm_values: Sequence[float], finger_value: float) -> Tensor:
        """Return one value for each joint of each robot [joints]."""
        finger_values = [finger_value] * (NUM_JOINTS - NUM_ARM_JOINTS)
        return self.constant([*arm_values, *finger_values] * len(self.layout.mounts))

    def _limit_finger_speeds(self) -> None:
        """Clamp the finger joint velocities after an impact. No sensor depends on them."""
        limit = self.settings.fingerDrive.speedLimit
        if limit:
            velocities = self.sim.qvel[:, : self._num_joints].unflatten(1, (-1, NUM_JOINTS))
            velocities[:, :, NUM_ARM_JOINTS:].clamp_(-limit, limit)

    def _compute_progress(self) -> Tensor:
        """Return the observed minima, `lifted`, the step count and `successes` [N, minima + 3]."""
        minima = self.min_distances[:, : self._num_observed_distances]
        counters = (self.lifted, (self.clock / 10).log1p(), self.successes.log1p())
        return torch.cat((minima, torch.stack(counters, 1)), 1)

    def _initialize_cleared_progress(self, sensors: SensorData) -> None:
        """Complete a reset or a new goal, whose distances are known only after `sim.refresh`."""
        is_cleared = self.min_distances.isinf()
        self.min_distances.copy_(torch.where(is_cleared, sensors.distances, self.min_distances))
        assign(self._observed_progress, self._progress_cleared, self._compute_progress())

    def _spawn_object(self, mask: Tensor) -> None:
        pose = torch.cat((self.sample_spawn_position(), self.random_orientation()), 1)
        assign(self.sim.qpos[:, self._num_joints :], mask, pose)
        self.sim.qvel[:, self._num_joints :].masked_fill_(mask[:, None], 0)
        self.lifted.masked_fill_(mask, False)
        self.min_distances[:, 1:].masked_fill_(mask[:, None], torch.inf)

    def _reset_goal(self, mask: Tensor) -> None:
        assign(self.goal_keypoints, mask, self.sample_goal(mask))
        self.near_goal_steps.masked_fill_(mask, 0)
        self.min_distances[:, 0].masked_fill_(mask, torch.inf)
        self._progress_cleared |= mask
