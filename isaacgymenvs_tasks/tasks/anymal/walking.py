"""Track one commanded velocity for a whole episode without falling."""

from __future__ import annotations

import torch
from torch import Tensor

from isaacgymenvs_tasks.robots.anymal import LEGS, NUM_JOINTS, add_anymal
from isaacgymenvs_tasks.sim.scene import Scene
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.anymal.settings import AnymalSettings
from isaacgymenvs_tasks.tasks.geometry import rotate_vector
from isaacgymenvs_tasks.tasks.task import assign
from isaacgymenvs_tasks.tasks.terms import TermBasedTask

CONTROL_DT = 0.02
_DEFAULT_ANGLES = [
    angle
    for x_sign, y_sign in LEGS.values()
    for angle in (0.03 * y_sign, 0.4 * x_sign, -0.8 * x_sign)
]
_TERMINATION_BODIES = ("base", *(f"{leg}_HFE" for leg in LEGS))
_TERMINATION_FORCE = 1  # N
_TRACKING_SIGMA = 0.25  # The squared error at which a tracking reward falls to 1 / e.


class Anymal(TermBasedTask[Tensor]):
    Settings = AnymalSettings
    settings: AnymalSettings
    num_actions = NUM_JOINTS

    @classmethod
    def build_scene(cls, settings: AnymalSettings, num_envs: int) -> Scene:
        spec = scenery.create_world_spec(settings, CONTROL_DT)
        scenery.add_floor(spec)
        scenery.add_camera(add_anymal(spec), (1.1, -1.5, 0.4), (0, 0, -0.25))
        for name in _TERMINATION_BODIES:  # A touch sensor sums its body's contacts inside its site.
            spec.body(name).add_site(name=name, size=(1, 1, 1), group=5)
        scenery.add_sensor(spec, "base", "velocity", "VELOCIMETER")
        for name in _TERMINATION_BODIES:
            scenery.add_sensor(spec, name, "touch", "TOUCH")
        for drive in spec.actuators:
            scenery.add_sensor(spec, drive.name, "torque", "ACTUATORFRC", object_type="ACTUATOR")
        return scenery.scene_of(spec.compile(), settings)

    def set_up(self) -> None:
        sim = self.sim
        self._observation_limit = self.settings.clipObservations
        self._velocity_columns = sim.sensor_columns("base_velocity")
        self._touch_columns = sim.sensor_columns("base_touch", f"{_TERMINATION_BODIES[-1]}_touch")
        self._torque_columns = sim.sensor_columns("LF_HAA_torque", "RH_KFE_torque")
        self._default_angles = self.constant(_DEFAULT_ANGLES)
        self._gravity_direction = self.constant([[0, 0, -1]])
        self._initial_pose = self.constant(sim.model.qpos0[:7].tolist())
        command_ranges = vars(self.settings.randomCommandVelocityRanges)
        self._command_range = self.constant(list(command_ranges.values())).t()
        self._command_scale = self.constant((2, 2, 0.25))
        self.command = self.zeros(3)
        self.last_actions = self.zeros(NUM_JOINTS)
        self._fell = self.zeros(dtype=torch.bool)

    def reset_state(self, mask: Tensor) -> None:
        sim = self.sim
        assign(sim.qpos[:, :7], mask, self._initial_pose)
        assign(sim.qpos[:, 7:], mask, self._default_angles * self.uniform(0.5, 1.5, NUM_JOINTS))
        sim.qvel[:, :6].masked_fill_(mask[:, None], 0)
        assign(sim.qvel[:, 6:], mask, self.uniform(-0.1, 0.1, NUM_JOINTS))
        assign(self.command, mask, self.uniform(self._command_range[0], self._command_range[1], 3))
        self.last_actions.masked_fill_(mask[:, None], 0)

    def apply_actions(self, actions: Tensor) -> None:
        self.last_actions.copy_(actions)
        self.sim.ctrl[:] = self._default_angles + self.settings.actionScale * actions

    def _update_state(self) -> Tensor:
        """Detect falls, and return `sensordata` in float32."""
        sensordata = self.sim.sensordata.float()
        self._fell[:] = sensordata[:, self._touch_columns].amax(1) > _TERMINATION_FORCE
        return sensordata

    def _compute_terminations(self, sensordata: Tensor) -> Tensor:
        return self._fell

    def _compute_rewards(self, sensordata: Tensor, terminated: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        planar_velocity = sensordata[:, self._velocity_columns][:, :2]
        linear_error = (self.command[:, :2] - planar_velocity).square().sum(1)
        turning_error = (self.command[:, 2] - self.sim.qvel[:, 5].float()).square()
        linear = settings.linearVelocityXYRewardScale * (-linear_error / _TRACKING_SIGMA).exp()
        turning = settings.angularVelocityZRewardScale * (-turning_error / _TRACKING_SIGMA).exp()
        torque = settings.torqueRewardScale * sensordata[:, self._torque_columns].square().sum(1)
        # A negative total would reward early termination, so the penalty is clipped.
        terms = {"linear": linear, "turning": turning, "torque": torque.maximum(-linear - turning)}
        return {name: CONTROL_DT * term for name, term in terms.items()}

    def _compute_observations(self, reward: Tensor) -> dict[str, Tensor]:
        qpos = self.sim.qpos.float()
        qvel = self.sim.qvel.float()
        return {
            "linear_velocity": 2 * self.sim.sensordata[:, self._velocity_columns].float(),
            "angular_velocity": 0.25 * qvel[:, 3:6],  # A free joint has it in the body frame.
            # As in the original task, this applies the base's rotation instead of its inverse.
            "projected_gravity": rotate_vector(qpos[:, 3:7], self._gravity_direction),
            "command": self.command * self._command_scale,
            "joint_positions": qpos[:, 7:] - self._default_angles,
            "joint_velocities": 0.05 * qvel[:, 6:],
            "last_actions": self.last_actions,
        }

    def episode_measures(self) -> dict[str, Tensor]:
        return {"fell": self._fell.float()}
