import numpy as np
import pytest
from scipy.stats import ttest_ind

from benchmarks.defaults.effects import estimate_effects
from benchmarks.defaults.studies import DESIGN

LEVELS = np.array(DESIGN)


def test_estimate_effects_recovers_four_independent_effects():
    effects, error = estimate_effects(10 + LEVELS @ [1.0, -2, 0, 5], factor_count=4)
    assert [*effects, error] == pytest.approx([1, -2, 0, 5, 0], abs=1e-9)


def test_estimate_effects_matches_t_test_for_one_factor():
    results = np.random.default_rng(0).normal(size=8)
    (effect,), error = estimate_effects(results, factor_count=1)
    expected = ttest_ind(results[LEVELS[:, 0]], results[~LEVELS[:, 0]]).statistic
    assert effect / error == pytest.approx(expected)
