"""Follow a tile's waypoints at a commanded speed, with a curriculum over terrain levels."""

from __future__ import annotations

from math import pi
from typing import NamedTuple

import torch
from torch import Tensor

from isaacgymenvs_tasks.robots.a1 import LEGS, NUM_JOINTS
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks.geometry import conjugate_quaternion, rotate_vector, to_euler_angles
from isaacgymenvs_tasks.tasks.parkour.course import Course
from isaacgymenvs_tasks.tasks.parkour.scene import (
    CONTROL_DT,
    FEET,
    PENALIZED_GEOMS,
    build_parkour_scene,
    read_dynamics_parameters,
)
from isaacgymenvs_tasks.tasks.parkour.settings import ParkourSettings
from isaacgymenvs_tasks.tasks.parkour.terrain import Terrain
from isaacgymenvs_tasks.tasks.parkour.tiles import NUM_COLUMNS, NUM_LEVELS, generate_tiles
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

_DEFAULT_ANGLES = [
    angle for x_sign, y_sign in LEGS.values() for angle in (0.1 * y_sign, 0.9 - 0.1 * x_sign, -1.5)
]
_INITIAL_POSE = (1, 0, 0.42, 1, 0, 0, 0)
_SCAN_POINTS = [(0.15 * x, 0.15 * y) for x in range(-3, 9) for y in range(-5, 6)]
_SCAN_INTERVAL = 5
_HISTORY_LENGTH = 10
_MAX_TILT = 1.5
_MIN_BASE_HEIGHT = -0.25
_FOOT_CONTACT_FORCE = 2  # N
_COLLISION_FORCE = 0.1  # N
_STUMBLE_FORCE_RATIO = 4  # Horizontal over vertical.
_EDGE_MARGIN = 0.05
_MIN_EDGE_HEIGHT = 0.075
_MIN_EDGE_PENALTY_LEVEL = 4


class StepData(NamedTuple):
    qpos: Tensor  # [N, nq], float32
    qvel: Tensor  # [N, nv], float32
    roll: Tensor  # [N]
    pitch: Tensor  # [N]
    waypoint_offsets: Tensor  # [N, 2, 2], from the base to the current and the next waypoint
    yaw_errors: Tensor  # [N, 2]
    joint_accelerations: Tensor  # [N, joints]
    torques: Tensor  # [N, joints]
    torque_changes: Tensor  # [N, joints]
    forces: SquaredContactForces


class SquaredContactForces(NamedTuple):
    """The squared contact forces [N, geoms] on `FEET`, then on `PENALIZED_GEOMS`."""

    horizontal: Tensor
    vertical: Tensor
    total: Tensor


class A1Parkour(TermBasedTask[StepData]):
    Settings = ParkourSettings
    settings: ParkourSettings
    num_actions = NUM_JOINTS

    @classmethod
    def build_scene(cls, settings: ParkourSettings, num_envs: int) -> Scene:
        return build_parkour_scene(settings, num_envs)

    def set_up(self) -> None:
        settings = self.settings
        sim = self.sim
        self._foot_columns = sim.sensor_columns(f"{FEET[0]}_position", f"{FEET[-1]}_position")
        self._force_columns = sim.sensor_columns(f"{FEET[0]}_force", f"{PENALIZED_GEOMS[-1]}_force")
        self._torque_columns = sim.sensor_columns("FR_hip_torque", "RL_calf_torque")
        self._default_angles = self.constant(_DEFAULT_ANGLES)
        self._initial_pose = self.constant(_INITIAL_POSE)
        self._upper_limits = self.constant(sim.model.jnt_range[1:, 1].tolist())
        self._scan_points = self.constant(_SCAN_POINTS).t()[..., None]
        self._scan_group_starts = torch.arange(0, self.num_envs, _SCAN_INTERVAL, device=self.device)
        parameters = self.constant(read_dynamics_parameters(sim.scene, self.num_envs).tolist())
        limit = settings.clipObservations
        self._padded_parameters = torch.cat((self.zeros(6), parameters), 1).clamp_(-limit, limit)

        self.terrain = Terrain(sim, generate_tiles(settings.terrains, settings.layoutSeed))
        self.course = Course(self.terrain.waypoints, self._sample_level(*settings.startLevels))
        self.terrain.apply_tiles(self.course.tile_index)
        types = settings.terrains
        flat_columns = [types[column % len(types)] == "flat" for column in range(NUM_COLUMNS)]
        self._is_flat = self.constant(flat_columns)[self.course.column]

        self.step_count = torch.zeros((), dtype=torch.long, device=self.device)
        # Evaluation freezes the curriculum, so scans and pushes need a counter of their own.
        self._training_step_count = self.step_count.clone()
        self._mean_level = self.course.level.float().mean()
        self._is_evaluating = False
        self.commanded_speed = self.zeros()
        self.last_actions = self.zeros(NUM_JOINTS)
        self._action_change = self.zeros()
        self._last_joint_velocities = self.zeros(NUM_JOINTS)
        self._last_torques = self.zeros(NUM_JOINTS)
        self._last_foot_contacts = self.zeros(len(FEET), dtype=torch.bool)
        self._filtered_foot_contacts = self.zeros(len(FEET), dtype=torch.bool)
        self._fell = self.zeros(dtype=torch.bool)
        self._scan_heights = self.zeros(len(_SCAN_POINTS))
        self._yaw_errors = self.zeros(2)
        self._history = self.zeros(_HISTORY_LENGTH, self._compute_history_entry().shape[2])

    def reset_state(self, mask: Tensor) -> None:
        sim = self.sim
        assign(sim.qpos[:, :7], mask, self._initial_pose)
        angles = self._default_angles + self.uniform(0, 0.9, NUM_JOINTS)
        assign(sim.qpos[:, 7:], mask, angles.minimum(self._upper_limits))
        for state in (
            sim.qvel,
            self.last_actions,
            self._last_joint_velocities,
            self._last_torques,
            self._last_foot_contacts,
            self._filtered_foot_contacts,
            self._scan_heights,  # Every scan point is on the start area, at a height of 0.
        ):
            state.masked_fill_(mask[:, None], 0)
        self._resample_command(mask)
        self.course.reset_waypoints(mask)
        waypoint_offsets = self.course.get_targets() - self._initial_pose[:2]
        assign(self._yaw_errors, mask, _compute_bearings(waypoint_offsets))
        entry = self._compute_history_entry()
        torch.where(mask[:, None, None], entry, self._history, out=self._history)

    def apply_actions(self, actions: Tensor) -> None:
        settings = self.settings
        entries = self._history.unbind(1)  # Shifting entry by entry needs no copy of the history.
        for entry, newer in zip(entries, (*entries[1:], self._compute_history_entry()[:, 0])):
            entry.copy_(newer)
        actions = settings.clipActions * actions
        is_delayed = self._training_step_count >= settings.actionDelayAfter
        applied_actions = torch.where(is_delayed, self.last_actions, actions)
        self.sim.ctrl[:] = self._default_angles + settings.actionScale * applied_actions
        self._action_change.copy_((actions - self.last_actions).norm(dim=1))
        self.last_actions.copy_(actions)
        self.step_count += 1
        self._training_step_count += 1

    def _update_state(self) -> StepData:
        qpos = self.sim.qpos.float()
        qvel = self.sim.qvel.float()
        roll, pitch, yaw = to_euler_angles(qpos[:, 3:7])
        tipped_over = roll.abs().maximum(pitch.abs()) > _MAX_TILT
        self._fell.copy_(tipped_over | (qpos[:, 2] < _MIN_BASE_HEIGHT))

        self.course.update_waypoints(qpos[:, :2])
        # The last waypoint is a timeout, so that the return is bootstrapped instead of cut off.
        self.clock.masked_fill_(self.course.finished, self.episode_length)
        waypoint_offsets = self.course.get_targets() - qpos[:, None, :2]
        bearings = _compute_bearings(waypoint_offsets)
        yaw_errors = (bearings - yaw[:, None] + pi).remainder(2 * pi) - pi
        self._update_scan(qpos, yaw, yaw_errors)

        joint_velocities = qvel[:, 6:]
        joint_accelerations = (joint_velocities - self._last_joint_velocities) / CONTROL_DT
        self._last_joint_velocities.copy_(joint_velocities)
        torques = self.sim.sensordata[:, self._torque_columns].float()
        torque_changes = torques - self._last_torques
        self._last_torques.copy_(torques)

        forces = self._read_contact_forces()
        foot_contacts = forces.total[:, : len(FEET)] > _FOOT_CONTACT_FORCE**2
        self._filtered_foot_contacts.copy_(foot_contacts | self._last_foot_contacts)
        self._last_foot_contacts.copy_(foot_contacts)
        return StepData(
            qpos=qpos,
            qvel=qvel,
            roll=roll,
            pitch=pitch,
            waypoint_offsets=waypoint_offsets,
            yaw_errors=yaw_errors,
            joint_accelerations=joint_accelerations,
            torques=torques,
            torque_changes=torque_changes,
            forces=forces,
        )

    def _compute_terminations(self, step: StepData) -> Tensor:
        return self._fell

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        offset = step.waypoint_offsets[:, 0]
        approach_speed = (offset * step.qvel[:, :2]).sum(1) / (offset.norm(dim=1) + 1e-5)
        vertical_velocity = self._compute_base_velocity()[:, 2]
        squared_angle_errors = (step.qpos[:, 7:] - self._default_angles).square()
        num_feet = len(FEET)
        horizontal_forces = step.forces.horizontal[:, :num_feet]
        vertical_forces = step.forces.vertical[:, :num_feet]
        unscaled_terms = {
            "progress": approach_speed.minimum(self.commanded_speed) / self.commanded_speed,
            "heading": (-step.yaw_errors[:, 0].abs()).exp(),
            "vertical_speed": vertical_velocity.square() * (1 + self._is_flat) / 2,
            "tumbling": step.qvel[:, 3:5].square().sum(1),  # These rates are in the base frame.
            "tilt": (1 - (step.roll.cos() * step.pitch.cos()).square()) * self._is_flat,
            "hip_angles": squared_angle_errors[:, ::3].sum(1),
            "joint_angles": squared_angle_errors.sum(1),
            "joint_acceleration": step.joint_accelerations.square().sum(1),
            "action_change": self._action_change,
            "torque_change": step.torque_changes.square().sum(1),
            "torque": step.torques.square().sum(1),
            "collisions": (step.forces.total[:, num_feet:] > _COLLISION_FORCE**2).sum(1),
            "stumble": (horizontal_forces > _STUMBLE_FORCE_RATIO**2 * vertical_forces).any(1),
            "feet_on_edges": self._count_feet_on_edges(),
        }
        scales = vars(self.settings.rewardScales)
        terms = {name: CONTROL_DT * scales[name] * term for name, term in unscaled_terms.items()}
        # A negative total would reward early termination, so this term clips the total at 0.
        terms["forgiven"] = -torch.stack(list(terms.values())).sum(0).clamp(max=0)
        return terms

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        # Each term is clipped separately, because the history, the largest, is already clipped.
        limit = self.settings.clipObservations
        scan_limit = min(1, limit)
        height_scan = self.sim.qpos[:, 2:3].float() - 0.3 - self._scan_heights
        return {
            "proprioception": self._compute_proprioception(self._yaw_errors),
            "height_scan": height_scan.clamp_(-scan_limit, scan_limit),
            "linear_velocity": (2 * self._compute_base_velocity()).clamp_(-limit, limit),
            "dynamics_parameters": self._padded_parameters,
            "history": self._history.flatten(1),
        }

    def after_score(self, done: Tensor) -> Tensor:
        settings = self.settings
        if self.sim.may_select(done):
            self._update_terrain(done)
        # A new run that starts from a checkpoint loads its value, but not its levels.
        self._mean_level.copy_(self.course.level.float().mean())
        self._resample_command(self.clock % settings.commandInterval == 0)
        max_speed = settings.pushSpeed
        is_push_step = (self.step_count % settings.pushInterval == 0) & (max_speed > 0)
        pushed = is_push_step.expand_as(done)
        assign(self.sim.qvel[:, :2], pushed, self.uniform(-max_speed, max_speed, 2))
        return pushed

    def episode_measures(self) -> dict[str, Tensor]:
        return {
            "cleared_level": self.course.compute_cleared_levels(self._compute_distance_fraction()),
            "terrain_level": self.course.level.float(),
            "waypoints": self.course.waypoint_index.float(),
            "distance": self._compute_distance_from_start(),
            "fell": self._fell.float(),
        }

    def curriculum(self) -> dict[str, Tensor]:
        scalars = {"control_steps": self._training_step_count}
        if not self._is_evaluating:
            scalars["mean_terrain_level"] = self._mean_level
        return scalars

    def start_evaluation(self) -> None:
        """Sample every episode's level from `evaluationLevels`, whatever the policy achieves."""
        self._is_evaluating = True
        self._update_terrain(~self.zeros(dtype=torch.bool))

    def _update_terrain(self, done: Tensor) -> None:
        """Choose the next episode's level for the environments in `done` [N]."""
        course = self.course
        previous_level = course.level.clone()
        if self._is_evaluating:
            assign(course.level, done, self._sample_level(*self.settings.evaluationLevels))
        else:
            random_level = self._sample_level(0, NUM_LEVELS - 1)
            course.update_terrain_levels(done, self._compute_distance_fraction(), random_level)
        if self.sim.may_select(course.level != previous_level):
            self.terrain.apply_tiles(course.tile_index)

    def _update_scan(self, qpos: Tensor, yaw: Tensor, yaw_errors: Tensor) -> None:
        """Update the observed heights and yaw errors of one environment per group, round-robin."""
        requested_rows = self._scan_group_starts + self.step_count % _SCAN_INTERVAL
        rows = requested_rows.clamp(max=self.num_envs - 1)
        is_valid = (requested_rows == rows)[:, None]  # The last group can be incomplete.
        forward, left = self._scan_points
        cosine = yaw[rows].cos()
        sine = yaw[rows].sin()
        x = qpos[rows, 0] + cosine * forward - sine * left  # [points, rows]
        y = qpos[rows, 1] + sine * forward + cosine * left
        heights = self.terrain.compute_heights(self.course.tile_index[rows], x.t(), y.t())
        for buffer, values in ((self._scan_heights, heights), (self._yaw_errors, yaw_errors[rows])):
            buffer.index_copy_(0, rows, torch.where(is_valid, values, buffer.index_select(0, rows)))

    def _read_contact_forces(self) -> SquaredContactForces:
        squares = self.sim.sensordata[:, self._force_columns].float().square()
        horizontal = squares[:, ::3] + squares[:, 1::3]
        vertical = squares[:, 2::3]
        return SquaredContactForces(horizontal, vertical, horizontal + vertical)

    def _count_feet_on_edges(self) -> Tensor:
        """Return the number [N] of feet in contact near an edge, or 0 on the lowest levels."""
        positions = self.sim.sensordata[:, self._foot_columns].float()
        x = positions[:, ::3]
        y = positions[:, 1::3]
        query_x = torch.cat((x - _EDGE_MARGIN, x + _EDGE_MARGIN), 1)
        query_y = torch.cat((y, y), 1)
        heights = self.terrain.compute_heights(self.course.tile_index, query_x, query_y)
        behind, ahead = heights.chunk(2, 1)
        on_edges = self._filtered_foot_contacts & ((ahead - behind).abs() > _MIN_EDGE_HEIGHT)
        return on_edges.sum(1) * (self.course.level >= _MIN_EDGE_PENALTY_LEVEL)

    def _compute_proprioception(self, yaw_errors: Tensor) -> Tensor:
        """Return the clipped proprioceptive observations [N, 53], given `yaw_errors` [N, 2]."""
        qpos = self.sim.qpos.float()
        qvel = self.sim.qvel.float()
        roll, pitch, _ = to_euler_angles(qpos[:, 3:7])
        zero = self.zeros()
        orientation = roll, pitch, zero, *yaw_errors.t()
        command = zero, zero, self.commanded_speed
        terrain_flags = 1 - self._is_flat, self._is_flat
        terms = {
            "angular_velocity": 0.25 * qvel[:, 3:6],
            "scalars": torch.stack((*orientation, *command, *terrain_flags), 1),
            "joint_positions": qpos[:, 7:] - self._default_angles,
            "joint_velocities": 0.05 * qvel[:, 6:],
            "last_actions": self.last_actions,
            "foot_contacts": self._filtered_foot_contacts.float() - 0.5,
        }
        limit = self.settings.clipObservations
        return torch.cat(list(terms.values()), 1).clamp_(-limit, limit)

    def _compute_history_entry(self) -> Tensor:
        """Return the current proprioception with yaw errors of 0 [N, 1, 53]."""
        return self._compute_proprioception(self.zeros(2))[:, None]

    def _compute_base_velocity(self) -> Tensor:
        """Return the base's linear velocity [N, 3] in the base frame."""
        inverse = conjugate_quaternion(self.sim.qpos[:, 3:7].float())
        return rotate_vector(inverse, self.sim.qvel[:, :3].float())

    def _compute_distance_fraction(self) -> Tensor:
        """Return the distance from the start [N], relative to a whole episode's at the command."""
        commanded_distance = self.commanded_speed * self.episode_length * CONTROL_DT
        return self._compute_distance_from_start() / commanded_distance

    def _compute_distance_from_start(self) -> Tensor:
        return (self.sim.qpos[:, :2].float() - self._initial_pose[:2]).norm(dim=1)

    def _resample_command(self, mask: Tensor) -> None:
        low, high = self.settings.speedRange
        assign(self.commanded_speed, mask, self.uniform(low, high))

    def _sample_level(self, low: int, high: int) -> Tensor:
        """Sample levels [N] uniformly from `low` to `high`, inclusive."""
        return self.uniform(low, high + 1).long().clamp_(max=high)


def _compute_bearings(offsets: Tensor) -> Tensor:
    """Return the angles [...] of `offsets` [..., 2] from the x axis."""
    return torch.atan2(offsets[..., 1].contiguous(), offsets[..., 0].contiguous())
