"""The mass matrix and Jacobian themselves are tested through the Franka controller."""

import pytest

from isaacgymenvs_tasks.sim.kinematic_chain import KinematicChain
from tests.support.tasks import make_task


def test_kinematic_chain_requires_exposes_dynamics():
    sim = make_task("AllegroKukaRegrasping", 1).sim
    assert not hasattr(sim, "M")
    with pytest.raises(ValueError, match="exposes_dynamics"):
        KinematicChain(sim, "wrist")
