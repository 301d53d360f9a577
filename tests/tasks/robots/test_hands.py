import mujoco
import numpy as np
import pytest

from isaacgymenvs_tasks.robots.allegro_hand import add_allegro_hand
from isaacgymenvs_tasks.robots.shadow_hand import add_shadow_hand
from tests.support.robot_references import (
    SHADOW_POSES,
)

# Poses in the published model, with every joint at 70% of its range.
ALLEGRO_POSES = {
    "palm": (-0.0088, -0.0824, 0.5127, 0.7063, 0.0333, 0.0333, -0.7063),
    "index_3": (-0.0623, -0.1374, 0.5731, -0.4368, 0.6143, 0.4783, -0.4506),
    "middle_3": (-0.0174, -0.1412, 0.5728, -0.4148, 0.5948, 0.5063, -0.4666),
    "ring_3": (0.0277, -0.1404, 0.5728, -0.3921, 0.5742, 0.5334, -0.4817),
    "thumb_3": (-0.0168, -0.0863, 0.5681, -0.8015, 0.4271, -0.3835, 0.1678),
}


@pytest.mark.parametrize(
    ("add_hand", "mass", "poses"),
    [(add_shadow_hand, 5.011, SHADOW_POSES), (add_allegro_hand, 1.0217, ALLEGRO_POSES)],
)
def test_hand_mass_and_kinematics_match_published_model(add_hand, mass, poses):
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    add_hand(spec, (0, 0, 0.5))
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[:] = model.jnt_range @ (0.3, 0.7)
    mujoco.mj_kinematics(model, data)
    assert model.body_mass.sum() == pytest.approx(mass)
    for link, pose in poses.items():
        np.testing.assert_allclose(data.body(link).xpos, pose[:3], atol=1e-4)
        orientation = data.body(link).xquat
        np.testing.assert_allclose(
            orientation * np.sign(orientation @ pose[3:]), pose[3:], atol=3e-4
        )
