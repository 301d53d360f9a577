"""One arm behind a small table, with relative arm actions and a joint speed penalty."""

from __future__ import annotations

from torch import Tensor

from isaacgymenvs_tasks.robots.kuka_allegro import NUM_ARM_JOINTS, NUM_JOINTS, Mount
from isaacgymenvs_tasks.tasks.allegro_kuka.base import AllegroKuka, StepData
from isaacgymenvs_tasks.tasks.allegro_kuka.scene import Layout
from isaacgymenvs_tasks.tasks.allegro_kuka.settings import OneArmSettings
from isaacgymenvs_tasks.tasks.task import assign

_ARM = slice(0, NUM_ARM_JOINTS)
_HAND = slice(NUM_ARM_JOINTS, NUM_JOINTS)


class OneArm(AllegroKuka):
    Settings = OneArmSettings
    settings: OneArmSettings
    layout = Layout(
        mounts=(Mount((0, 0.8, 0)),),
        initial_arm_angles=(-1.571, 1.571, 0.0, 1.376, 0.0, 1.485, 2.358),
        table_length=0.475,
        spawn_position=(0.0, 0.0, 0.63),
        goal_volume=((-0.4, 0.0, 0.68), (0.4, 0.35, 1.05)),
        camera=((1.3, -1.0, 1.2), (0, 0.2, 0.5)),
    )
    observes_closest_fingertips = True
    approach_ends_on_lift = True

    def set_up(self) -> None:
        super().set_up()
        self.arm_targets = self.zeros(NUM_ARM_JOINTS)

    def reset_state(self, mask: Tensor) -> None:
        super().reset_state(mask)
        assign(self.arm_targets, mask, self.sim.qpos[:, _ARM].float())

    def apply_actions(self, actions: Tensor) -> None:
        super().apply_actions(actions)  # The arm's absolute targets are replaced below.
        step_size = self.settings.dofSpeedScale * self.sim.control_dt
        self.arm_targets.add_(actions[:, _ARM], alpha=step_size)
        self.arm_targets.clamp_(self._lower_limits[_ARM], self._upper_limits[_ARM])
        self.sim.ctrl[:, _ARM] = self.arm_targets

    def _compute_rewards(self, step: StepData, terminated: Tensor) -> dict[str, Tensor]:
        terms = super()._compute_rewards(step, terminated)
        speeds = self.sim.qvel[:, :NUM_JOINTS].float().abs()
        terms["arm_speed"] = -self.settings.kukaActionsPenaltyScale * speeds[:, _ARM].sum(1)
        terms["finger_speed"] = -self.settings.allegroActionsPenaltyScale * speeds[:, _HAND].sum(1)
        return terms
