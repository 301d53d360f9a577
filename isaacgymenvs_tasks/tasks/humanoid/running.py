"""IsaacGymEnvs' Humanoid: run toward a distant target without falling."""

from __future__ import annotations

from math import pi

import torch
from torch import Tensor

from isaacgymenvs_tasks.robots.humanoid import ISAAC_GYM, NUM_JOINTS
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.humanoid.scene import build_humanoid_spec
from isaacgymenvs_tasks.tasks.humanoid.settings import INITIAL_HEIGHT, HumanoidSettings
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

CONTROL_DT = 0.0166
_TARGET_POSITION = (1000, 0)
_ALIVE_REWARD = 2.0
# The smallest cosines at which the `up` and `heading` terms have their maximum.
_UP_THRESHOLD = 0.93
_HEADING_THRESHOLD = 0.8
_SOFT_LIMIT = 0.98  # The fraction of a joint's range without a penalty.


class Humanoid(TermBasedTask[Tensor]):
    Settings = HumanoidSettings
    settings: HumanoidSettings
    num_actions = NUM_JOINTS

    @classmethod
    def build_scene(cls, settings: HumanoidSettings, num_envs: int) -> Scene:
        spec = build_humanoid_spec(settings, CONTROL_DT, ISAAC_GYM)
        scenery.add_sensor(spec, "torso", "velocity", "VELOCIMETER")
        scenery.add_sensor(spec, "torso", "forward", "FRAMEXAXIS")
        scenery.add_sensor(spec, "torso", "left", "FRAMEYAXIS")
        scenery.add_sensor(spec, "torso", "up", "FRAMEZAXIS")
        for motor in spec.actuators:
            scenery.add_sensor(spec, motor.target, "torque", "JOINTACTFRC", object_type="JOINT")
        for foot in ("right_foot", "left_foot"):
            scenery.add_sensor(spec, foot, "force", "FORCE")
            scenery.add_sensor(spec, foot, "torque", "TORQUE")
        return scenery.scene_of(spec.compile(), settings)

    def set_up(self) -> None:
        sim = self.sim
        model = sim.model
        self._velocity_columns = sim.sensor_columns("torso_velocity")
        self._axis_columns = sim.sensor_columns("torso_forward", "torso_up")
        self._torque_columns = sim.sensor_columns("abdomen_z_torque", "left_elbow_torque")
        self._wrench_columns = sim.sensor_columns("right_foot_force", "left_foot_torque")
        self._lower_limits, self._upper_limits = self.constant(model.jnt_range[1:].T.tolist())
        self._range_centers = (self._upper_limits + self._lower_limits) / 2
        self._half_ranges = (self._upper_limits - self._lower_limits) / 2
        self._stiffness = self.constant(model.jnt_stiffness[1:].tolist())
        self._damping = self.constant(model.dof_damping[6:].tolist())
        gears = self.constant(model.actuator_gear[:, 0].tolist())
        self._relative_gears = gears / gears.max()
        self._target_position = self.constant(_TARGET_POSITION)
        self._initial_pose = self.constant((0, 0, INITIAL_HEIGHT, 1, 0, 0, 0))
        self.last_actions = self.zeros(NUM_JOINTS)
        self._last_position = self.zeros(2)
        self._fell = self.zeros(dtype=torch.bool)

    def reset_state(self, mask: Tensor) -> None:
        sim = self.sim
        assign(sim.qpos[:, :7], mask, self._initial_pose)
        angles = self.uniform(-0.2, 0.2, NUM_JOINTS).clamp_(self._lower_limits, self._upper_limits)
        assign(sim.qpos[:, 7:], mask, angles)
        sim.qvel[:, :6].masked_fill_(mask[:, None], 0)
        assign(sim.qvel[:, 6:], mask, self.uniform(-0.1, 0.1, NUM_JOINTS))
        self.last_actions.masked_fill_(mask[:, None], 0)

    def apply_actions(self, actions: Tensor) -> None:
        self.last_actions.copy_(actions)
        self._last_position.copy_(self.sim.qpos[:, :2])
        self.sim.ctrl[:] = self.settings.powerScale * actions

    def _update_state(self) -> Tensor:
        """Detect falls, and return `qpos` in float32."""
        qpos = self.sim.qpos.float()
        self._fell.copy_(qpos[:, 2] < self.settings.terminationHeight)
        return qpos

    def _compute_terminations(self, qpos: Tensor) -> Tensor:
        return self._fell

    def _compute_rewards(self, qpos: Tensor, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        actions = self.last_actions
        forward, _, up = self._read_torso_axes()
        heading = self._compute_heading(qpos[:, :2], forward)
        power = (actions * self.sim.qvel[:, 6:].float()).abs_().mul_(self._relative_gears).sum(1)
        limit_excess = (self._normalize_angles(qpos[:, 7:]).abs_() - _SOFT_LIMIT).clamp_(min=0)
        limit_cost = limit_excess.mul_(self._relative_gears).sum(1) / (1 - _SOFT_LIMIT)
        terms = {
            "progress": self._compute_progress(qpos[:, :2]) / CONTROL_DT,
            "alive": torch.full_like(heading, _ALIVE_REWARD),
            "up": settings.upWeight * (up[:, 2] > _UP_THRESHOLD),
            "heading": settings.headingWeight * (heading / _HEADING_THRESHOLD).clamp_(max=1),
            "actions": -settings.actionsCost * actions.square().sum(1),
            "energy": -settings.energyCost * settings.dofVelocityScale * power,
            "limits": -settings.jointsAtLimitCost * limit_cost,
        }
        terms = {name: term.masked_fill(terminated, 0) for name, term in terms.items()}
        return {**terms, "death": settings.deathCost * terminated}

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        sensordata = self.sim.sensordata.float()
        qpos = self.sim.qpos.float()
        qvel = self.sim.qvel.float()
        height = qpos[:, 2]
        angles = qpos[:, 7:]
        joint_velocities = qvel[:, 6:]
        forward, left, up = self._read_torso_axes()
        yaw = forward[:, 1].atan2(forward[:, 0])
        roll = left[:, 2].atan2(up[:, 2])
        # As in the original task, the bearing uses the difference in height instead of in y.
        bearing = (-height).atan2(self._target_position[0] - qpos[:, 0])
        angle_to_target = (bearing - yaw + pi).remainder(2 * pi) - pi
        heading = self._compute_heading(qpos[:, :2], forward)
        motor_torques = sensordata[:, self._torque_columns]
        torques = motor_torques - self._stiffness * angles - self._damping * joint_velocities
        return {
            "height": height[:, None],
            "linear_velocity": sensordata[:, self._velocity_columns],
            # A free joint's angular velocity is in the body frame.
            "angular_velocity": settings.angularVelocityScale * qvel[:, 3:6],
            "orientation": torch.stack((yaw, roll, angle_to_target, up[:, 2], heading), 1),
            "joint_positions": self._normalize_angles(angles),
            "joint_velocities": settings.dofVelocityScale * joint_velocities,
            "joint_torques": settings.contactForceScale * torques,
            "foot_wrenches": settings.contactForceScale * sensordata[:, self._wrench_columns],
            "last_actions": self.last_actions,
        }

    def episode_measures(self) -> dict[str, Tensor]:
        speed = self.sim.qpos[:, 0].float() / (CONTROL_DT * self.clock)
        return {"fell": self._fell.float(), "speed": speed}

    def _read_torso_axes(self) -> tuple[Tensor, ...]:
        """Return the torso's x, y and z axes in the world frame, each [N, 3]."""
        return self.sim.sensordata[:, self._axis_columns].float().split(3, 1)

    def _normalize_angles(self, angles: Tensor) -> Tensor:
        """Map `angles` [N, joints] from the joint ranges to [-1, 1]."""
        return (angles - self._range_centers) / self._half_ranges

    def _compute_heading(self, position: Tensor, forward: Tensor) -> Tensor:
        """Project `forward` [N, 3] onto the direction from `position` [N, 2] to the target."""
        direction = torch.nn.functional.normalize(self._target_position - position, dim=1)
        return (direction * forward[:, :2]).sum(1)

    def _compute_progress(self, position: Tensor) -> Tensor:
        """Return the decrease [N] of the distance to the target in this step."""
        before = self._target_position - self._last_position
        after = self._target_position - position
        # |a| - |b| = (a - b) . (a + b) / (|a| + |b|). The left side cancels in float32 at 1 km.
        squared_difference = ((position - self._last_position) * (before + after)).sum(1)
        return squared_difference / (before.norm(dim=1) + after.norm(dim=1))
