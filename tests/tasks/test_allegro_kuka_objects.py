import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tests.support.tasks import make_task


@pytest.mark.parametrize(
    ("families", "count"), [((1, 0, 0), 654), ((0, 1, 0), 248), ((0, 0, 1), 45), ((1, 1, 1), 947)]
)
def test_shape_families_match_published_counts(families, count):
    keys = dict(zip(("withSmallCuboids", "withBigCuboids", "withSticks"), map(bool, families)))
    task = make_task("AllegroKukaRegrasping", num_envs=1000, **keys)
    masses = task.sim.scene.variants["body_mass"][:, task.sim.model.body("object").id]
    assert len(masses) == count
    assert torch.equal(task.object_scales[count], task.object_scales[0])
    if count == 947:
        assert_allclose(
            (masses.min(), np.median(masses), masses.max()), (0.05, 0.1, 0.75), atol=0.005
        )


def test_resized_object_matches_recompiled_model():
    task = make_task("AllegroKukaRegrasping", num_envs=5)
    spec = task.build_spec(task.settings)
    spec.geom("object").size = 0.025 * task.object_scales[4].double().numpy()
    compiled = spec.compile()
    for name, variants in task.sim.scene.variants.items():
        assert_allclose(variants[4], getattr(compiled, name), rtol=1e-5, atol=1e-12, err_msg=name)
