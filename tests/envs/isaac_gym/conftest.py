import sys

import pytest
from omegaconf import OmegaConf

from tests.support.environments import build_spec_and_env
from tests.support.isaac_gym import STAND_IN_DIRECTORY, import_isaacgym_after_torch


@pytest.fixture
def stand_in(monkeypatch):
    """Yield a newly imported isaacgym stand-in, and unload its packages after the test."""
    monkeypatch.syspath_prepend(STAND_IN_DIRECTORY)
    yield import_isaacgym_after_torch()
    for name in list(sys.modules):
        if name.partition(".")[0] in ("isaacgym", "isaacgymenvs"):
            del sys.modules[name]
    for resolver in ("eq", "contains", "if", "resolve_default"):
        OmegaConf.clear_resolver(resolver)


@pytest.fixture
def build_env(stand_in):
    """Return a function from overrides to a RunSpec and its 24 environments."""

    def build(*overrides):
        stand_in.has_simulator = False
        return build_spec_and_env("sim_device=cpu", "rl_device=cpu", "num_envs=24", *overrides)

    return build
