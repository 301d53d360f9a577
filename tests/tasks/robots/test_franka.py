import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.tasks import make_task


def test_joint_limits_match_nominal_degrees():
    """The Panda's limits are whole degrees, and its gripper opens by 80 mm."""
    model = make_task("FrankaCubeStack").sim.model
    lower = [-166, -101, -166, -176, -166, -1, -166]
    upper = [166, 101, 166, -4, 166, 215, 166]
    assert_allclose(np.degrees(model.jnt_range[:7].T), [lower, upper], atol=0.005)
    assert_allclose(model.jnt_range[7:9].sum(0), (0, 0.08))


def test_gravity_compensation_cancels_weight_of_robot_but_not_of_cubes():
    model = make_task("FrankaCubeStack").sim.model
    data = mujoco.MjData(model)
    data.qpos[:7] = np.random.default_rng(0).uniform(*model.jnt_range[:7].T)
    mujoco.mj_forward(model, data)
    net_forces = data.qfrc_gravcomp - data.qfrc_bias
    assert abs(data.qfrc_bias[:7]).max() > 1
    assert_allclose(net_forces[:9], 0, atol=1e-9)
    # The cubes have the density of water, and edges of 5 and 7 cm.
    assert_allclose(net_forces[[11, 17]], -9.81 * 1000 * np.array([0.05, 0.07]) ** 3)
    # franka_ros has 16.062132 kg in links 1 to 7, and 0.76 kg in the gripper.
    assert model.body("arm_1").subtreemass == pytest.approx(16.062132 + 0.76)
