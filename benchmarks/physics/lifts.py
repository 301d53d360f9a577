"""Measures how a trained policy lifts the object in a one-arm AllegroKuka task.

python -m benchmarks.physics.lifts RUN [task.env.key=value ...]

It samples the leader's actions for one episode in each environment, on the run's own physics
unless settings change it. A lift's window is the 15 control steps up to the lift bonus.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np
import torch

from ensemble_rl.config.compose import to_dict
from ensemble_rl.envs.factory import create_env_factory
from ensemble_rl.runner.builder import build_player
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.physics_probes import ContactReader

_NUM_ENVS = 384
_WINDOW_STEPS = 15
_MAX_STEPS = 200


class Lift(NamedTuple):
    upward_speed: float
    """The object's maximum in the window, in m/s."""
    fingertip_speed: float
    """The maximum of any fingertip in the window, in m/s."""
    penetration: float
    """The maximum in the window, in meters."""
    links: set[str]
    """The geoms that touched the object in the window."""
    is_airborne: bool
    """Nothing touched the object in the window's last three steps."""


def record_lifts(run: str, *settings: str) -> tuple[list[Lift], float]:
    """Return each environment's first lift, and the fraction of environments that held."""
    sizes = f"num_envs={_NUM_ENVS}", "seed=0"
    spec = resolve_run_spec([f"checkpoint={run}", "test=True", "sim=mujoco", *sizes, *settings])
    env: Any = create_env_factory(to_dict(spec.config), spec.hardware)(_NUM_ENVS, 0)
    player = build_player(spec, env)
    task = env.task
    contacts = ContactReader(task)
    observations = env.reset()
    windows: dict[int, deque[Any]] = {i: deque(maxlen=_WINDOW_STEPS) for i in range(_NUM_ENVS)}
    running = torch.ones(_NUM_ENVS, dtype=torch.bool)
    held = torch.zeros_like(running)
    lifts = []
    dones = None
    fingertips = task.read_sensors().fingertip_positions
    for _ in range(_MAX_STEPS):
        observations, _, dones, info = env.step(player.get_action(observations, resets=dones))
        held |= running & (info["episode"]["held"] > 0)
        running &= ~dones
        previous = fingertips
        fingertips = task.read_sensors().fingertip_positions
        tip_speeds = (fingertips - previous).norm(dim=3).amax((1, 2)) / task.sim.control_dt
        windows = {index: window for index, window in windows.items() if running[index]}
        for index, window in list(windows.items()):
            speeds = task.sim.qvel[index, -4].item(), tip_speeds[index].item()
            window.append((*speeds, contacts.read_depths(index)))
            if task.lifted[index]:
                lifts.append(_summarize_window(windows.pop(index)))
    return lifts, held.float().mean().item()


def _summarize_window(window: deque[Any]) -> Lift:
    upward_speeds, tip_speeds, depths = zip(*window, strict=True)
    deepest = max((depth for step in depths for depth in step.values()), default=0.0)
    links = set().union(*depths)
    return Lift(max(upward_speeds), max(tip_speeds), deepest, links, not any(depths[-3:]))


def main() -> None:
    lifts, held_fraction = record_lifts(*sys.argv[1:])
    print(f"Lifted {len(lifts) / _NUM_ENVS:.0%}, held {held_fraction:.0%}")
    print(f"Airborne at the lift: {np.mean([lift.is_airborne for lift in lifts]):.0%}")
    for field in ("upward_speed", "fingertip_speed", "penetration"):
        median, tail = np.quantile([getattr(lift, field) for lift in lifts], (0.5, 0.99))
        print(f"{field}: median {median:.3g}, 99th percentile {tail:.3g}")
    counts = Counter(link for lift in lifts for link in lift.links).most_common()
    print(", ".join(f"{link} {count / len(lifts):.0%}" for link, count in counts))


if __name__ == "__main__":
    main()
