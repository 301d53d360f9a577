import numpy as np
import torch
from torch.testing import assert_close

from ensemble_rl.models.normalization import Normalizer


def test_normalizer_is_identity_before_first_update():
    values = 100 + 3 * torch.randn(90, 4)
    assert torch.equal(Normalizer(4)(values), values)


def test_normalizer_matches_numpy_over_uneven_masked_batches():
    rows = 100 + 3 * torch.randn(90, 4)
    valid = torch.rand(90) < 0.7
    valid[:2] = False
    normalizer = Normalizer(4)
    for batch in (slice(0, 2), slice(2, 30), slice(30, 31), slice(31, 90)):
        normalizer.update(rows[batch], valid[batch])
    valid_rows = rows[valid].double().numpy()
    assert normalizer.count == len(valid_rows)
    np.testing.assert_allclose(normalizer.mean, valid_rows.mean(0), rtol=1e-6)
    np.testing.assert_allclose(normalizer.variance, valid_rows.var(0), rtol=1e-4)


def test_denormalize_restores_outlier_without_limit():
    normalizer = Normalizer(4)
    normalizer.update(100 + 3 * torch.randn(90, 4), torch.ones(90, dtype=torch.bool))
    outlier = torch.full((4,), 1000.0)
    assert_close(normalizer.denormalize(normalizer(outlier)), outlier)
