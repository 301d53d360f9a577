from math import log
from types import SimpleNamespace

import pytest
import torch
from rl_games.algos_torch.a2c_continuous import A2CAgent
from rl_games.common import common_losses
from torch import tensor
from torch.distributions import Normal
from torch.testing import assert_close

from ensemble_rl.algorithms import losses

EXPERT_COUNT = 3
CLIP = 0.2
ENTROPY_COEF = 0.03
CRITIC_COEF = 4.0
BOUNDS_LOSS_COEF = 0.5


def test_surrogate_loss_clips_only_improvements():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.1])
    advantage = tensor([2.0, -2, 2, -2, 1])
    loss = losses.compute_surrogate_loss(ratio.log() - 3, torch.full((5,), -3.0), advantage, 0.2)
    assert_close(loss, tensor([-2.4, 3.0, -1.0, 1.6, -1.1]))


def test_surrogate_loss_scales_clip_range_by_center():
    ratio = tensor([3.0, 4.2, 5, 3, 5])
    advantage = tensor([1.0, 1, 1, -1, -1])
    log_center = torch.full((5,), log(4))
    loss = losses.compute_surrogate_loss(ratio.log(), torch.zeros(5), advantage, 0.1, log_center)
    assert_close(loss, tensor([-3, -4.2, -4.4, 3.6, 5]))


def test_surrogate_loss_has_finite_gradient_for_extreme_ratio():
    log_prob = torch.zeros(2, requires_grad=True)
    loss = losses.compute_surrogate_loss(log_prob, torch.full((2,), -500.0), tensor([1.0, -1]), 0.2)
    loss.sum().backward()
    assert log_prob.grad.isfinite().all()


@pytest.mark.parametrize(("clip", "expected"), [(None, [1.0, 4, 0.81]), (0.2, [3.24, 4, 0.81])])
def test_value_loss_matches_hand_computed_values(clip, expected):
    value = tensor([1.0, 1.0, 0.1])
    target = tensor([2.0, -1, 1])
    assert_close(losses.compute_value_loss(value, torch.zeros(3), target, clip), tensor(expected))


def test_bounds_loss_penalizes_only_excess_over_soft_bound():
    loss = losses.compute_bounds_loss(tensor([[1.1, -1.0], [1.6, -2.1]]))
    assert_close(loss, tensor([0.0, 1.25]))


def compute_rl_games_loss(log_prob, mean, log_std, value, targets, settings):
    """Combine rl-games' loss functions as `A2CAgent.calc_gradients` does, per sample."""
    compute_actor_loss = common_losses.actor_loss
    if settings.use_smooth_clamp:
        compute_actor_loss = common_losses.smoothed_actor_loss
    compute_bounds_loss = A2CAgent.reg_loss
    if settings.bound_loss_type == "bound":
        compute_bounds_loss = A2CAgent.bound_loss
    actor_loss = compute_actor_loss(-targets.old_log_prob, -log_prob, targets.advantage, True, CLIP)
    critic_loss = common_losses.default_critic_loss(
        targets.old_value, value, CLIP, targets.value_target, settings.value_clip is not None
    )
    return (
        actor_loss
        + 0.5 * CRITIC_COEF * critic_loss
        - ENTROPY_COEF * Normal(mean, log_std.exp()).entropy().sum(-1)
        + BOUNDS_LOSS_COEF * compute_bounds_loss(settings, mean)
    )


@pytest.mark.parametrize(
    ("use_smooth_clamp", "value_clip", "bound_loss_type"),
    [(False, CLIP, "bound"), (True, None, "regularisation")],
)
def test_ppo_loss_of_stacked_experts_equals_separate_calls_and_rl_games(
    use_smooth_clamp, value_clip, bound_loss_type
):
    settings = SimpleNamespace(
        e_clip=CLIP,
        use_smooth_clamp=use_smooth_clamp,
        value_clip=value_clip,
        bound_loss_type=bound_loss_type,
        bounds_loss_coef=BOUNDS_LOSS_COEF,
        use_diagnostics=True,
    )
    torch.manual_seed(0)
    sample_shape = (EXPERT_COUNT, 50)
    targets = torch.randn(4, *sample_shape, dtype=torch.float64)
    log_prob = targets[0] + 0.3 * torch.randn(sample_shape)
    mean = torch.randn(*sample_shape, 2, dtype=torch.float64)
    log_std = torch.randn(EXPERT_COUNT, 1, 2, dtype=torch.float64)
    value = torch.randn(sample_shape, dtype=torch.float64)
    inputs = [each.requires_grad_() for each in (log_prob, mean, log_std, value)]

    loss, terms = losses.compute_ppo_loss(
        *inputs, losses.PPOTargets(*targets), settings, ENTROPY_COEF, CRITIC_COEF
    )
    assert loss.shape == sample_shape
    rl_games_losses = []
    for expert in range(EXPERT_COUNT):
        arguments = [*(each[expert] for each in inputs), losses.PPOTargets(*targets[:, expert])]
        expert_loss, expert_terms = losses.compute_ppo_loss(
            *arguments, settings, ENTROPY_COEF, CRITIC_COEF
        )
        assert_close(loss[expert], expert_loss)
        assert_close({tag: term[expert] for tag, term in terms.items()}, expert_terms)
        rl_games_losses.append(compute_rl_games_loss(*arguments, settings))

    expected = torch.stack(rl_games_losses)
    assert_close(loss, expected)
    expected_gradients = torch.autograd.grad(expected.sum(), inputs)
    assert_close(torch.autograd.grad(loss.sum(), inputs), expected_gradients)
    is_clipped = ((log_prob - targets[0]).exp() - 1).abs() > CLIP
    assert 0.2 < is_clipped.float().mean() < 0.8
    assert_close(terms["diagnostics/clip_frac"], is_clipped.float())
