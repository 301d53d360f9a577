"""Compares training sequences with a row-by-row replay of the environment's transitions."""

import pytest
import torch
from torch.distributions import Normal
from torch.testing import assert_close

from ensemble_rl.rollout.batches import gather_minibatch
from tests.support import reference
from tests.support.agents import build_sequence_groups
from tests.support.noise_env import NoiseEnv


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_sequences_have_gae_on_policy_and_one_step_targets_when_relabeled(make_agent, lstm_units):
    agent = make_agent("CPO", NoiseEnv(11, invalid_fraction=0.1), lstm_units)
    reference.collect_with_random_statistics(agent)
    assert agent.rollout.time_outs.sum() > 5

    on_policy, off_policy, coupling = build_sequence_groups(agent)
    reference.assert_targets_match(agent, on_policy, gae_lambda=0.95)
    reference.assert_targets_match(agent, off_policy, gae_lambda=0)
    reference.assert_targets_match(agent, coupling, gae_lambda=0)


def test_sequences_without_value_bootstrap_treat_time_outs_as_terminal(make_agent):
    agent = make_agent("PPO", value_bootstrap=False)
    reference.collect_with_random_statistics(agent)
    for transition in agent.env.transitions:
        transition.info["time_outs"].zero_()
    (on_policy,) = build_sequence_groups(agent)
    reference.assert_targets_match(agent, on_policy, gae_lambda=0.95)


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_value_target_steps_changes_only_on_policy_value_targets(make_agent, lstm_units):
    env = NoiseEnv(12, invalid_fraction=0.1)
    agent = make_agent(
        "EPO", env, lstm_units, num_policies=4, value_target_steps=3, off_policy_mixed=True
    )
    reference.collect_with_random_statistics(agent)
    on_policy, off_policy = build_sequence_groups(agent)
    reference.assert_targets_match(agent, on_policy, gae_lambda=0.95, value_target_steps=3)
    reference.assert_targets_match(agent, off_policy, gae_lambda=0)


def test_relabeled_minibatch_keeps_behavior_policy_distribution(make_agent):
    agent = make_agent("SAPG")
    agent.model.log_std.data[:] = torch.tensor([[-1.0], [-2], [-3]])
    agent.collect()
    _, off_policy = build_sequence_groups(agent)
    batch = gather_minibatch(agent.rollout, off_policy)
    assert batch.behavior_log_std.unique().tolist() in ([-1], [-2])
    behavior_policy = Normal(batch.behavior_mean, batch.behavior_log_std.exp())
    assert_close(batch.behavior_log_prob, behavior_policy.log_prob(batch.actions).sum(2))
