"""Compares the outputs of the policies of two agents."""

import torch
from torch.testing import assert_close

from tests.support.networks import randomize_network

TOLERANCE = 1e-5


def randomize_agent(agent):
    """Give each policy distinct parameters, and each normalizer statistics other than (0, 1)."""
    for actor in agent.actors:
        randomize_network(actor.model)
        actor.model.value_mean_std.update(2 + 0.5 * torch.randn(9), torch.ones(9, dtype=torch.bool))
    return agent


@torch.no_grad()
def predict_policy(network, policy_id):
    """Return one policy's means, standard deviations and values on fixed sequences."""
    generator = torch.Generator().manual_seed(0)
    observations = 1 + torch.randn(6, 7, network.num_observations, generator=generator)
    resets = torch.rand(6, 7, generator=generator) < 0.2
    policy = torch.full((7,), policy_id)
    prediction = network(observations, policy, network.create_initial_state(7), resets)
    return {
        "mean": prediction.mean,
        "std": prediction.log_std.exp(),
        "value": network.value_mean_std.denormalize(prediction.value),
    }


def predict_policies(agent):
    """Return the result of `predict_policy` for each policy, from shared or separate networks."""
    return [
        predict_policy(actor.model, policy_id)
        for actor in agent.actors
        for policy_id in range(actor.model.num_policies)
    ]


def assert_all_policies_equal(agent, expected, keys=("mean", "std", "value")):
    for outputs in predict_policies(agent):
        for key in keys:
            assert_close(outputs[key], expected[key], atol=TOLERANCE, rtol=0)
