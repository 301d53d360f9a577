"""Compares the default physics with the alternative, and with the published gains at a small step.

python -m benchmarks.physics
"""

from __future__ import annotations

from functools import partial

from benchmarks.defaults.studies import (
    RIGID_CONTACTS,
    SLOW_FINGERS,
    SOFT_CONTACTS,
    SOFT_TABLE_CONTACTS,
)
from benchmarks.task_list import build_task
from tests.support import physics_probes

_KUKA = "AllegroKukaRegrasping"
_NO_FORCES = "task.env.forceScale=0"
_KUKA_FINGERS = slice(7, 23)
_HAND_JOINTS = slice(0, -6)
_SHAPE_COUNT = 192
_NEARLY_RIGID = (*RIGID_CONTACTS, "task.env.contacts.timeConstant=0.002")
_KUKA_VARIANTS = {
    "Default": (),
    "Default, no speed limit": ("task.env.fingerDrive.speedLimit=null",),
    "Slow fingers, soft contacts": (*SLOW_FINGERS, *SOFT_TABLE_CONTACTS),
    "Published gains, 1/960 s": (
        *_NEARLY_RIGID,
        "task.env.substeps=16",
        "task.env.fingerDrive.stiffness=40",
        "task.env.fingerDrive.damping=5",
        "task.env.fingerDrive.armature=1e-4",
    ),
}


def _format_depths(statistics: physics_probes.RandomActionStatistics) -> str:
    return ", ".join(f"{1e3 * depth:.1f}" for depth in statistics.penetration)


def _print_kuka_table() -> None:
    columns = "Travel, rad | Mean speed | Peak speed | Penetration, mm | Jump, mm | Held | us/step"
    print(f"| AllegroKuka | {columns} |\n|---|{'--:|' * 7}")
    for variant, settings in _KUKA_VARIANTS.items():
        build = partial(build_task, _KUKA, "mujoco", "cpu")
        travel = physics_probes.measure_finger_travel(build(1, *settings, _NO_FORCES))
        jump = physics_probes.measure_sliding_jump(build(_SHAPE_COUNT, *settings), speed=4)
        held_count = physics_probes.count_held_shapes(build(_SHAPE_COUNT, *settings, _NO_FORCES))
        random = physics_probes.measure_random_actions(build(256, *settings), _KUKA_FINGERS, 120)
        print(
            f"| {variant} | {travel:.2f} | {random.mean_speed:.1f} | {random.peak_speed:.1f} "
            f"| {_format_depths(random)} | {1e3 * jump:.0f} | {held_count} "
            f"| {1e6 * random.step_seconds:.0f} |",
            flush=True,
        )


def _print_hand_table() -> None:
    columns = "Mean speed | Peak speed | Penetration, mm | Drops | us/step"
    print(f"| Hand | Contacts | {columns} |\n|---|---|{'--:|' * 5}")
    for name, substeps in (("ShadowHand", 16), ("AllegroHand", 32)):
        variants = {
            "Default": (),
            "Soft": SOFT_CONTACTS,
            "Rigid": RIGID_CONTACTS,
            "1/960 s": (*_NEARLY_RIGID, f"task.env.substeps={substeps}"),
        }
        for variant, settings in variants.items():
            task = build_task(name, "mujoco", "cpu", 192, *settings)
            random = physics_probes.measure_random_actions(task, _HAND_JOINTS, 120)
            print(
                f"| {name} | {variant} | {random.mean_speed:.1f} | {random.peak_speed:.0f} "
                f"| {_format_depths(random)} | {random.drop_rate:.2f} "
                f"| {1e6 * random.step_seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    _print_kuka_table()
    print()
    _print_hand_table()
