import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support.tasks import BACKENDS, make_task

TASK = "AllegroKukaRegrasping"
RANGES = {"mass": [0.5, 1.5], "friction": [0.7, 1.3], "stiffness": [0.8, 1.2], "damping": [0.3, 3]}


def prefix_keys(**settings):
    return {f"randomization.{key}": value for key, value in settings.items()}


def test_factors_cover_ranges_and_preserve_object_sizes():
    nominal = make_task(TASK, 300).sim.scene
    randomized = make_task(TASK, 300, **prefix_keys(**RANGES)).sim.scene.variants
    model = nominal.model
    box = nominal.model.body("object").id
    np.testing.assert_array_equal(randomized["geom_size"], nominal.variants["geom_size"])
    factors = {
        "mass": randomized["body_mass"][:, box] / nominal.variants["body_mass"][:, box],
        "friction": randomized["geom_friction"][:, :, 0] / model.geom_friction[:, 0],
        "stiffness": randomized["actuator_gainprm"][:, :, 0] / model.actuator_gainprm[:, 0],
        "damping": randomized["actuator_biasprm"][:, :, 2] / model.actuator_biasprm[:, 2],
    }
    for name, values in factors.items():
        assert [values.min(), values.max()] == pytest.approx(RANGES[name], abs=0.03)
    expected = model.actuator_biasprm[:, 1] * factors["stiffness"]
    np.testing.assert_allclose(randomized["actuator_biasprm"][:, :, 1], expected)


@pytest.mark.parametrize("sim", BACKENDS)
def test_simulator_uses_randomized_masses(sim):
    settings = {"forceScale": 0, "randomizeObjectDimensions": False}
    task = make_task(TASK, 4, sim, **settings, **prefix_keys(**RANGES))
    task.reset()
    box = task.sim.model.body("object").id
    task.sim.qpos[:, 25] = 2  # in free fall, under a sideways force of 1 N
    task.sim.xfrc_applied[:, box, 0] = 1
    task.step(torch.zeros(4, 23))
    masses = torch.tensor(task.sim.scene.variants["body_mass"][:, box]).float()
    assert len(masses.unique()) == 4
    assert_close(task.sim.qvel[:, 23].float(), 1 / 60 / masses, atol=0, rtol=1e-4)


def test_noise_has_configured_standard_deviation():
    clean, noisy = (
        make_task(TASK, 200, **prefix_keys(observationNoise=noise, actionNoise=noise))
        for noise in (0, 0.1)
    )
    assert (noisy.reset() - clean.reset()).std() == pytest.approx(0.1, rel=0.03)
    for task in (clean, noisy):
        task.step(torch.zeros(200, 23))
    # A full action moves an arm target by 10 / 60 rad.
    assert (noisy.arm_targets - clean.arm_targets).std() == pytest.approx(0.1 / 6, rel=0.08)
