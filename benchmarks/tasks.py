"""Steps each task under random actions, and times the physics and the task code separately.

python -m benchmarks.tasks [--tasks NAME ...] [--sim warp]
"""

from __future__ import annotations

import argparse
from typing import Any

import torch

from benchmarks.task_list import list_mujoco_tasks
from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.envs.task_compilation import UNCOMPILED_STEPS
from ensemble_rl.metrics.timer import Timer
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.utils.allocator import disable_heap_trimming

# Long enough for objects to have landed and the first episodes to have ended.
_SETTLING_STEPS = 30
_TIMED_STEPS = 30


def measure_throughput(name: str, sim: str, num_envs: int) -> tuple[float, float]:
    """Return the steps per second, and the fraction of the time spent outside `sim.step`."""
    spec = resolve_run_spec([f"task={name}", f"sim={sim}", f"num_envs={num_envs}"])
    env: Any = create_env_factory(to_dict(spec.config), spec.hardware)(num_envs, 0)
    task = env.task
    total_timer = Timer(spec.hardware.sim_device)
    physics_timer = Timer(spec.hardware.sim_device)
    step_physics = task.sim.step

    def step_physics_timed() -> None:
        with physics_timer:
            step_physics()

    task.sim.step = step_physics_timed
    task.reset()
    uncompiled_steps = UNCOMPILED_STEPS if task.device.type == "cuda" else 0
    for steps in (uncompiled_steps + _SETTLING_STEPS, _TIMED_STEPS):
        for actions in 2 * torch.rand(steps, num_envs, task.num_actions, device=task.device) - 1:
            with total_timer:
                task.step(actions)
        seconds = total_timer.pop_seconds()
        physics_seconds = physics_timer.pop_seconds()
    return num_envs * _TIMED_STEPS / seconds, 1 - physics_seconds / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--sim", default="mujoco")
    options = parser.parse_args()
    disable_heap_trimming()  # As training does.
    print("| Task | Steps/s, 256 | Steps/s, 4,096 | Task code, 4,096 |\n|---|--:|--:|--:|")
    for name in options.tasks or list_mujoco_tasks():
        small_rate, _ = measure_throughput(name, options.sim, 256)
        large_rate, task_fraction = measure_throughput(name, options.sim, 4096)
        print(
            f"| {name} | {small_rate:,.0f} | {large_rate:,.0f} | {task_fraction:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
