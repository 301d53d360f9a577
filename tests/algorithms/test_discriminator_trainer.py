from math import log

import pytest
import torch

from tests.support.noise_env import NoiseEnv


@pytest.fixture
def train_discriminator(make_agent):
    """Return a function that trains on 3 policies with equal means, and returns the last loss."""

    def train(log_stds):
        agent = make_agent(
            "CPO",
            NoiseEnv(300),
            lstm_units=0,
            adversarial_reward_coef=0.01,
            discriminator_units=[32, 32],
            learning_rate=0.01,
        )
        agent.model.latents.data.zero_()
        agent.model.log_std.data[:] = log_stds
        for _ in range(40):
            agent.collect()
            metrics = agent.algorithm.after_update(agent.rollout, {})
        return metrics["losses/discriminator"].item()

    return train


def test_discriminator_separates_different_policies(train_discriminator):
    assert train_discriminator(torch.tensor([[-3.0, 1], [1, -3], [1, 1]])) < 0.4


def test_discriminator_stays_at_chance_for_identical_policies(train_discriminator):
    assert train_discriminator(torch.zeros(3, 2)) == pytest.approx(log(3), abs=0.02)
