from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.rollout.batches import Role
from tests.support import reference
from tests.support.agents import build_sequence_groups, update_algorithm


def sample_off_policy_pairs(agent):
    _, off_policy = build_sequence_groups(agent)
    return reference.list_env_policy_pairs(agent, off_policy)


def test_off_policy_blocks_are_sampled_evenly_from_followers(make_agent):
    agent = make_agent("SAPG", lstm_units=0, num_policies=4, horizon_length=1, off_policy_blocks=2)
    agent.collect()
    follower_counts = Counter()
    for _ in range(90):
        followers = {env_index // 3 for env_index, _ in sample_off_policy_pairs(agent)}
        assert len(followers) == 2
        follower_counts.update(followers)
    assert sorted(follower_counts) == [0, 1, 2]
    assert min(follower_counts.values()) > 45


def test_mixed_off_policy_block_is_sampled_evenly_from_follower_environments(make_agent):
    agent = make_agent("EPO", lstm_units=0, num_policies=4, horizon_length=1, off_policy_mixed=True)
    agent.collect()
    samples = [sample_off_policy_pairs(agent) for _ in range(150)]
    assert {len(pairs) for pairs in samples} == {3}
    assert sum(len({env_index // 3 for env_index, _ in pairs}) > 1 for pairs in samples) > 120
    pair_counts = Counter(pair for pairs in samples for pair in pairs)
    assert sorted(pair_counts) == [(env_index, 3) for env_index in range(9)]
    assert all(30 < count < 70 for count in pair_counts.values())


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_off_policy_ratio_equals_clip_center_at_zero_learning_rate(
    make_agent, record_calls, lstm_units
):
    agent = make_agent(
        "EPO",
        lstm_units=lstm_units,
        num_policies=4,
        mini_epochs=1,
        learning_rate=0,
        off_policy_clip="mu",
        off_policy_mixed=True,
    )
    agent.model.log_std.data.normal_(0, 0.3)
    agent.model.latents.data *= 5
    reference.collect_with_random_statistics(agent)
    log_mu = [
        reference.compute_log_probs(agent, env_index, agent.leader)
        - reference.compute_log_probs(agent, env_index, env_index // 3)
        for env_index in range(12)
    ]
    mu_by_row = torch.stack(log_mu, 1).exp().flatten()

    loss_calls = record_calls(agent.algorithm, "compute_loss")
    update_algorithm(agent)
    off_policy_ratios = []
    for (batch, _, log_prob), (_, metrics) in loss_calls:
        sequences = batch.sequences
        is_off_policy = sequences.role == Role.OFF_POLICY
        rows = agent.rollout.get_sequence_rows(sequences.starts)
        expected = mu_by_row[rows].where(is_off_policy, 1.0)
        assert_close((log_prob - batch.behavior_log_prob).exp(), expected, atol=0, rtol=1e-4)
        assert_close(sequences.log_clip_center.exp(), expected, atol=0, rtol=1e-4)
        surrogate_loss, _ = metrics["losses/a_loss"]
        assert_close(surrogate_loss, -expected * sequences.advantage, atol=0, rtol=1e-4)
        off_policy_ratios += expected[:, is_off_policy].flatten().tolist()
    # No sample was clipped above, although most ratios are outside 1 +/- e_clip.
    assert len(off_policy_ratios) == 3 * 8
    assert sum(abs(ratio - 1) > 0.1 for ratio in off_policy_ratios) > 12
