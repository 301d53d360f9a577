"""The finger drives and contacts of the manipulation tasks, against rigid-body mechanics."""

import mujoco
import pytest
import torch

from ensemble_rl.errors import UserError
from tests.support import physics_probes
from tests.support.tasks import make_task

KUKA = "AllegroKukaRegrasping"
PUBLISHED_DRIVE = {
    "substeps": 16,  # The published gains are stable at this step.
    "fingerDrive.stiffness": 40,
    "fingerDrive.damping": 5,
    "fingerDrive.armature": 1e-4,
}


def test_finger_travel_matches_published_drive():
    actual, expected = (
        physics_probes.measure_finger_travel(make_task(KUKA, 1, forceScale=0, **settings))
        for settings in ({}, PUBLISHED_DRIVE)
    )
    assert actual == pytest.approx(expected, rel=0.1)
    assert expected < 6 * 6.283 / 60


@pytest.mark.parametrize("name", [KUKA, "AllegroKukaTwoArmsRegrasping"])
def test_speed_limit_clamps_only_finger_joints(name):
    speeds = []
    for limit in (6.283, None):
        task = make_task(name, 1, **{"fingerDrive.speedLimit": limit})
        task.reset()
        task.sim.qvel[0, :-6] = torch.tensor([-14.0] * 7 + [60.0] * 16).repeat(
            task.num_actions // 23
        )
        task.step(torch.ones(1, task.num_actions))
        speeds.append(task.sim.qvel[0, :-6].view(-1, 23))
    limited, unlimited = speeds
    assert unlimited[:, 7:].abs().amax(1).min() > 7
    assert torch.equal(limited[:, 7:], unlimited[:, 7:].clamp(-6.283, 6.283))
    assert torch.equal(limited[:, :7], unlimited[:, :7])


def test_sliding_box_stays_near_table():
    """The lift bonus needs 0.17 m, which a lateral impact must not approach."""
    assert physics_probes.measure_sliding_jump(make_task(KUKA, 64), speed=4) < 0.015
    unpaired = make_task(KUKA, 64, tableFrictionDamping=None)
    assert physics_probes.measure_sliding_jump(unpaired, speed=4) > 0.05


@pytest.mark.parametrize("friction", [1.0, 0.5])
def test_sliding_box_stops_at_coulomb_distance(friction):
    task = make_task(KUKA, 64, **{"randomization.friction": [friction, friction]})
    speed = 1.5
    model, data = physics_probes.start_sliding_box(task, speed)
    mujoco.mj_step(model, data, 120)
    assert data.qpos[-7] + 0.15 == pytest.approx(speed**2 / (2 * friction * 9.81), rel=0.15)


@pytest.mark.parametrize("name", [KUKA, "ShadowHand"])
def test_contact_settings_are_applied_to_model(name):
    values = {
        "integrator": "discrete",
        "cone": "elliptic",
        "impratio": 7,
        "timeConstant": 0.03,
        "torsionalFriction": 0.02,
    }
    model = make_task(name, **{f"contacts.{key}": value for key, value in values.items()}).sim.model
    assert model.opt.integrator == mujoco.mjtIntegrator.mjINT_DISCRETE
    assert (model.opt.cone, model.opt.impratio) == (mujoco.mjtCone.mjCONE_ELLIPTIC, 7)
    for references in (model.geom_solref, model.jnt_solref[:-1], model.pair_solref):
        assert set(references[:, 0]) == {0.03}
    manipulated = model.geom("object" if name == KUKA else "cube")
    assert (manipulated.condim, manipulated.friction[1]) == (4, 0.02)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("contacts.integrator", "euler", "discrete or implicitfast"),
        ("contacts.cone", "pyramidal", "tableFrictionDamping .* null when contacts.cone=pyramidal"),
        ("contacts.timeConstant", 0, "contacts.timeConstant is 0"),
        ("contacts.torsionalFriction", -1, "0 or more"),
        ("fingerDrive.stiffness", 0, "fingerDrive.stiffness is 0"),
        ("tableFrictionDamping", 0, "above 0"),
    ],
)
def test_invalid_physics_setting_raises_user_error(key, value, message):
    with pytest.raises(UserError, match=message):
        make_task(KUKA, **{key: value})
