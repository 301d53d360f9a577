from math import pi

import mujoco
import numpy as np
import pytest

from tests.support.tasks import make_task


def test_anymal_mass_and_foot_positions_match_published_model():
    model = make_task("Anymal").sim.model
    data = mujoco.MjData(model)
    data.qpos[2] = 0
    mujoco.mj_forward(model, data)
    assert model.body_mass.sum() == pytest.approx(52.13485)
    for leg, signs in {"LF": (1, 1), "LH": (-1, 1), "RF": (1, -1), "RH": (-1, -1)}.items():
        # The published foot frame lies 22.5 mm below the sphere's center.
        expected = (0.4477 * signs[0], 0.3012 * signs[1], -0.623 + 0.0225)
        np.testing.assert_allclose(data.geom(f"{leg}_foot").xpos, expected, atol=1e-4)
    assert model.joint("LH_HAA").range.tolist() == [-0.72, 0.49]
    assert model.joint("RF_HAA").range.tolist() == [-0.49, 0.72]


def test_a1_mass_limits_and_foot_positions_match_published_model():
    model = make_task("A1Parkour").sim.model
    data = mujoco.MjData(model)
    data.qpos[2] = 0
    data.qpos[7:] = [0, pi / 4, -pi / 2] * 4
    mujoco.mj_forward(model, data)
    assert model.body("base").subtreemass[0] == pytest.approx(13.741)
    for leg, (x_sign, y_sign) in {
        "FR": (1, -1),
        "FL": (1, 1),
        "RR": (-1, -1),
        "RL": (-1, 1),
    }.items():
        expected = 0.1805 * x_sign, 0.1308 * y_sign, -0.2 * 2**0.5
        np.testing.assert_allclose(data.geom(f"{leg}_foot").xpos, expected, atol=1e-6)
    limits = [[-46, 46], [-60, 240], [-154.5, -52.5]] * 4
    np.testing.assert_allclose(np.degrees(model.jnt_range[1:]), limits, atol=1e-3)
    assert model.actuator_forcerange[:, 1].tolist() == [20, 30, 30] * 4
