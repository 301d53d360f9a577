import pytest
import torch

from ensemble_rl.metrics.episode_statistics import EpisodeStatistics
from ensemble_rl.rollout.env_blocks import EnvBlocks


def create_statistics(window_size=2):
    """Create the statistics of two policies, with two environments each."""
    return EpisodeStatistics(EnvBlocks(4, 2, torch.device("cpu")), 1, window_size)


def add_rollout(statistics, rewards, dones, valid=None, stage=0):
    """Add nested lists [H, 4]. The task's metric is the episode's last reward."""
    rewards = torch.tensor(rewards).float()
    dones = torch.tensor(dones).bool()
    valid = torch.ones_like(dones) if valid is None else torch.tensor(valid).bool()
    statistics.update(rewards, dones, valid, [{"last_reward": step} for step in rewards], stage)


def test_episode_means_are_per_policy_and_wait_for_every_environment():
    statistics = create_statistics()
    add_rollout(
        statistics,
        rewards=[[1, 2, 3, 4], [10, 20, 30, 40]],
        dones=[[1, 0, 0, 0], [0, 1, 0, 1]],
        valid=[[1, 1, 1, 1], [1, 1, 0, 0]],
    )
    assert statistics.compute_means(0) == {}
    assert statistics.compute_reward_per_step(0) == pytest.approx(33 / 4)
    assert statistics.compute_reward_per_step(1) == pytest.approx(7 / 2)

    add_rollout(statistics, rewards=[[5, 7, 9, 6]], dones=[[0, 0, 1, 0]])
    assert statistics.compute_means(0) == {"return": 11.5, "length": 1.5, "last_reward": 10.5}
    # One row of environment 2 is invalid, and environment 3's episode ended on an invalid row.
    assert statistics.compute_means(1) == {"return": 12, "length": 2, "last_reward": 9}


def test_episode_return_keeps_precision_after_large_return():
    statistics = create_statistics()
    add_rollout(
        statistics,
        rewards=[[1e9, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]],
        dones=[[1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]],
    )
    add_rollout(statistics, rewards=[[2, 1, 0, 0]], dones=[[1, 1, 1, 1]])
    assert statistics.compute_means(0) == {"return": 2, "length": 3, "last_reward": 1.5}


def test_episode_means_never_mix_curriculum_stages():
    statistics = create_statistics(window_size=100)
    results = []
    for reward, stage in [(9, 0), (9, 0), (9, 1), (1, 1), (1, 1), (3, 1)]:
        add_rollout(statistics, [[reward] * 4], [[1] * 4], stage=stage)
        results.append((statistics.scored_stage, statistics.compute_means(0)["return"]))
    # The episode that starts as the stage changes is counted with the earlier stage.
    assert results == [(0, 9), (0, 9), (0, 9), (0, 7), (1, 1), (1, 2)]
