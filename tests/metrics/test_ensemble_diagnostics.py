import io

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from ensemble_rl.metrics.ensemble_diagnostics import summarize_kl
from tests.support import reference
from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv


@pytest.fixture(params=["SAPG", "PBT"])
def collect_with_constant_policies(make_agent, request):
    """Return a function that collects with policy k's first action from N(means[k], stds[k])."""

    def collect(means, stds, num_envs):
        agent = make_agent(
            request.param,
            NoiseEnv(num_envs, invalid_fraction=0.2),
            lstm_units=0,
            network={"mlp": {"units": [1], "activation": "relu"}},
        )
        log_stds = torch.tensor(stds).log()
        with torch.no_grad():
            for index, (model, _, _) in enumerate(agent.actors):
                for parameter in model.parameters():
                    parameter.zero_()
                if request.param == "PBT":
                    model.log_std[0, 0] = log_stds[index]
                    model.mean_head.bias[0] = means[index]
                else:  # The network passes the first latent coordinate to the first action.
                    model.log_std[:, 0] = log_stds
                    model.latents[:, 0] = torch.tensor(means)
                    model.layers[0].weight[0, model.num_observations] = 1
                    model.mean_head.weight[0, 0] = 1
        agent.collect()
        return agent

    return collect


def test_importance_metrics_match_closed_form(collect_with_constant_policies):
    """For unit Gaussians at distance d, E[w^2] = exp(d^2) and E|1 - w| = 4 Phi(d / 2) - 2."""
    agent = collect_with_constant_policies([0.2, 1.5, 1.0], [1.0, 1.0, 1.0], num_envs=30000)
    metrics = agent.ensemble_diagnostics.compute_importance_metrics(agent.actors, leader=2)
    distances = torch.tensor([0.8, 0.5])
    expected_ess_rate = 3 / (1 + distances.square().exp().sum().item())
    expected_deviation = (4 * Normal(0, 1).cdf(distances / 2) - 2).mean().item()
    assert metrics["ensemble/ess_rate"] == pytest.approx(expected_ess_rate, rel=0.02)
    assert metrics["ensemble/is_deviation"] == pytest.approx(expected_deviation, rel=0.02)


def test_kl_matrix_matches_closed_form(collect_with_constant_policies):
    means = [0.2, 3.0, 1.0]
    stds = [0.5, 1.0, 2.0]
    agent = collect_with_constant_policies(means, stds, num_envs=30)
    policies = [Normal(mean, std) for mean, std in zip(means, stds)]
    expected = [[kl_divergence(row, column).item() for column in policies] for row in policies]
    matrix = agent.ensemble_diagnostics.compute_kl_matrix(agent.actors)
    np.testing.assert_allclose(matrix, expected, rtol=1e-5)


def test_kl_matrix_row_uses_observations_and_lstm_state_of_row_policy(make_agent):
    agent = make_agent("SAPG", NoiseEnv(12, invalid_fraction=0.1))
    agent.model.latents.data *= 5
    reference.collect_with_random_statistics(agent)
    agent.ensemble_diagnostics._sequences_per_policy = 8  # Every sequence, instead of a sample.

    expected = np.zeros((3, 3))
    for row in range(3):
        envs = range(4 * row, 4 * row + 4)
        means = [
            torch.stack([reference.replay_env(agent, index, policy).means for index in envs], 1)
            for policy in range(3)
        ]
        for column in range(3):
            kl = 0.5 * (means[row] - means[column]).square().sum(2)
            expected[row, column] = kl[agent.rollout.valid[:, envs]].mean()
    matrix = agent.ensemble_diagnostics.compute_kl_matrix(agent.actors)
    np.testing.assert_allclose(matrix, expected, rtol=1e-3, atol=1e-8)


def test_summarize_kl_averages_over_followers():
    matrix = np.array([[0, 0.1, 5], [9, 0, 0.01], [1, 2, 0]])
    expected = {"ensemble/kl_to_leader": 2.505, "ensemble/nearest_is_leader": 0.5}
    assert summarize_kl(matrix, leader=2) == expected


@pytest.mark.parametrize("name", ["SAPG", "CPO", "EPO", "PBT"])
def test_diagnostics_are_logged_at_interval_and_do_not_change_training(make_agent, name):
    def train_agent(interval):
        agent = make_agent(
            name, num_policies=4, max_epochs=5, mini_epochs=1, diagnostics_interval=interval
        )
        agent.train()
        return agent

    baseline = train_agent(interval=0)
    agent = train_agent(interval=2)
    assert_close(agent.model.state_dict(), baseline.model.state_dict(), atol=0, rtol=0)

    log = EventAccumulator(agent.summaries_dir, {"images": 0}).Reload()
    for tag in ("ensemble/ess_rate", "ensemble/is_deviation", "ensemble/kl_to_leader"):
        assert [event.step for event in log.Scalars(tag)] == [192, 384]
    assert len({log.Scalars(f"policies/return/{policy}")[-1].value for policy in range(4)}) == 4
    _, image = log.Images("ensemble/kl_matrix")
    assert Image.open(io.BytesIO(image.encoded_image_string)).size == (380, 344)


def test_kl_matrix_is_computed_less_often_for_many_policies(make_agent):
    agent = make_agent("SAPG", num_policies=8, diagnostics_interval=1)  # 64 pairs, 24 sequences
    has_matrix = ["ensemble/kl_to_leader" in train_iterations(agent) for _ in range(5)]
    assert has_matrix == [True, False, False, True, False]
