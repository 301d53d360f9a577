"""A stand-in for Isaac Gym Preview 4. It has no physics, but has the same usage restrictions."""

import sys

if "torch" in sys.modules:
    raise ImportError("PyTorch was imported before isaacgym modules.")

has_simulator = False


def create_simulator(num_envs):
    """Return whether `num_envs` fits in memory. In Isaac Gym, a second call corrupts the first."""
    global has_simulator
    if has_simulator:
        raise RuntimeError("one simulator per process")
    has_simulator = True
    return num_envs <= 100_000
