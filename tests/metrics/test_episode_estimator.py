import numpy as np
import pytest
import torch

from ensemble_rl.metrics.episode_estimator import EpisodeEstimator
from ensemble_rl.rollout.env_blocks import EnvBlocks


def create_estimator(num_envs, num_policies=1, bin_steps=4, history_episodes=1):
    blocks = EnvBlocks(num_envs, num_policies, torch.device("cpu"))
    return EpisodeEstimator(blocks, bin_steps, history_episodes)


def sample_by_definition(values, dones, valid, step):
    """Return (environment, start, value) of every next episode, or None if one has not ended."""
    episodes = []
    for env in range(dones.shape[1]):
        ends = np.flatnonzero(dones[:, env])
        later = [(start, end) for start, end in zip([0, *(ends + 1)], ends) if start >= step]
        if not later:
            return None
        start, end = later[0]
        if valid[end, env]:
            episodes.append((env, start, values[end, env]))
    return episodes


@pytest.mark.parametrize(("horizon", "bin_steps"), [(4, 4), (7, 3), (1, 1), (2, 5)])
@pytest.mark.parametrize("episode_count", [1, 12])
def test_estimate_equals_mean_of_next_episodes_over_latest_complete_steps(
    horizon, bin_steps, episode_count
):
    random = np.random.default_rng(horizon)
    shape = (40 * horizon, 6)
    values = random.normal(size=shape)
    dones = random.random(shape) < [0.9, 0.3, 0.2, 0.5, 0.2, 1]
    valid = random.random(shape) < [1, 1, 1, 0.7, 1, 1]
    estimator = create_estimator(6, 2, bin_steps, history_episodes=12)
    checked_count = 0
    for time in range(horizon, len(dones) + 1, horizon):
        rollout = [torch.tensor(array[time - horizon : time]) for array in (values, dones, valid)]
        estimator.add_rollout({"value": rollout[0]}, *rollout[1:])
        steps = range(1 - bin_steps, time)
        samples = [sample_by_definition(values, dones[:time], valid, step) for step in steps]
        samples = [sample for sample in samples if sample is not None]
        samples = samples[: len(samples) // bin_steps * bin_steps]
        window = []
        while samples and len(set(window)) < episode_count:
            window += [each for sample in samples[-bin_steps:] for each in sample if each[0] >= 3]
            del samples[-bin_steps:]

        estimate = estimator.estimate(1, episode_count, since=None)
        assert (estimate is None) == (not window)
        if window:
            expected = np.array([value for *_, value in window])
            assert estimate.episode_count == len(set(window))
            assert estimate.means["value"] == pytest.approx(expected.mean())
            expected_error = expected.std() / max(1, len(set(window)) - 1) ** 0.5
            assert estimate.standard_errors["value"] == pytest.approx(expected_error)
            checked_count += 1
    assert checked_count > 20


def test_estimate_weights_short_and_long_environments_equally():
    lengths = torch.tensor([1, 2, 30])
    estimator = create_estimator(3, history_episodes=20)
    means = set()
    for steps in torch.arange(1, 201).view(-1, 4, 1):
        dones = steps % lengths == 0
        estimator.add_rollout({"length": lengths.expand(4, 3)}, dones, torch.ones_like(dones))
        estimate = estimator.estimate(0, 20, since=None)
        means.add(estimate and estimate.means["length"])
    assert means == {None, 11}


def test_estimator_forgets_non_finite_metric_and_restarts_if_metrics_change():
    estimator = create_estimator(2)
    dones = torch.ones(4, 2, dtype=torch.bool)
    for value in (torch.nan, 1e30, 0, 0):
        estimator.add_rollout({"old": torch.full((4, 2), value)}, dones, dones)
    assert estimator.estimate(0, 1, since=None).means == {"old": 0}
    estimator.add_rollout({"new": torch.full((4, 2), 3)}, dones, dones)
    assert estimator.estimate(0, 1, since=None).means == {"new": 3}
