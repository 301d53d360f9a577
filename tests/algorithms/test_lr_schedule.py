import pytest
import torch

from ensemble_rl.algorithms.lr_schedule import adapt_to_kl, compute_linear_rate
from tests.support.agents import train_iterations


@pytest.mark.parametrize(
    ("initial_rate", "kl", "expected"),
    [
        (3e-4, 0.033, 2e-4),
        (3e-4, 0.031, 3e-4),
        (3e-4, 0.009, 3e-4),
        (2e-4, 0.007, 3e-4),
        (9e-3, 0.0, 1e-2),
        (1.2e-6, 1.0, 1e-6),
        (0.0, 1.0, 0.0),
        (0.0, 0.0, 0.0),
    ],
)
def test_adapt_to_kl_changes_rate_within_limits(initial_rate, kl, expected):
    rate = torch.tensor(initial_rate)
    adapt_to_kl(rate, torch.tensor(kl), threshold=0.016)
    assert rate.item() == pytest.approx(expected)


def test_linear_rate_decays_to_minimum():
    rates = [compute_linear_rate(1.001e-3, fraction) for fraction in (0, 0.5, 1, 2)]
    assert rates == pytest.approx([1.001e-3, 5.01e-4, 1e-6, 1e-6])


@pytest.mark.parametrize(("schedule_type", "increase_count"), [("standard", 2), ("legacy", 4)])
def test_adaptive_schedule_sets_optimizer_rate(make_agent, schedule_type, increase_count):
    agent = make_agent("PPO", schedule_type=schedule_type)  # 2 mini-epochs of 2 minibatches
    agent.set_param("learning_rate", 1e-5)
    train_iterations(agent)
    assert float(agent.optimizer.param_groups[0]["lr"]) == pytest.approx(1e-5 * 1.5**increase_count)


def test_linear_schedule_follows_max_frames(make_agent):
    agent = make_agent("PPO", max_frames=384, lr_schedule="linear", learning_rate=1.001e-3)
    agent.train()
    assert agent.epoch_num == 4
    assert agent.get_param("learning_rate") == pytest.approx(2.51e-4)
