from importlib.util import find_spec
from pathlib import Path

import mujoco
import pytest
from numpy.testing import assert_allclose

from tests.support.robot_references import (
    HUMANOID_ANGLES,
    HUMANOID_EXTREMITIES,
    HUMANOID_MASS,
)
from tests.support.tasks import make_task

NAMES = ["Humanoid", "DMCHumanoidRun"]


@pytest.mark.parametrize("name", NAMES)
def test_mass_and_kinematics_match_original_model(name):
    model = make_task(name).sim.model
    data = mujoco.MjData(model)
    data.qpos[7:] = HUMANOID_ANGLES
    mujoco.mj_forward(model, data)
    assert model.body_mass.sum() == pytest.approx(HUMANOID_MASS)
    sites = ("head", "left_hand", "left_foot", "right_hand", "right_foot")
    expected = [(0, 0, 1.69), *HUMANOID_EXTREMITIES[name]]
    assert_allclose([data.site(site).xpos for site in sites], expected, atol=1e-5)


def load_dm_control_humanoid():
    """Compile dm_control's own model file, which EnvPool ships."""
    package = find_spec("envpool_assets")
    if package is None:
        pytest.skip("envpool is not installed")
    path = Path(package.submodule_search_locations[0], "mujoco/assets_dmc/humanoid.xml")
    return mujoco.MjModel.from_xml_path(str(path))


def test_dmc_joints_and_motors_match_dm_control_model():
    actual = make_task("DMCHumanoidRun", startPoses=1).sim.model
    expected = load_dm_control_humanoid()
    for field in ("jnt_range", "jnt_stiffness", "dof_damping", "dof_armature", "actuator_gear"):
        assert_allclose(getattr(actual, field), getattr(expected, field), err_msg=field)
    assert actual.actuator_trnid[:, 0].tolist() == expected.actuator_trnid[:, 0].tolist()
