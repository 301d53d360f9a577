"""`step_optimizer` relies on two private attributes of fused Adam: `grad_scale` and `found_inf`."""

import copy

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.algorithms.optimization import (
    SKIPPED_STEPS_TAG,
    shuffle_minibatches,
    step_optimizer,
)


def create_fused_adam():
    weights = torch.nn.Parameter(torch.ones(2))
    return weights, torch.optim.Adam([weights], lr=0.1, weight_decay=0.01, fused=True)


def step_with_gradient(weights, optimizer, gradient, max_grad_norm):
    """Take one step on a linear loss with this gradient. Returns 1 if the step was skipped."""
    valid = torch.ones(1, 1, dtype=torch.bool)

    def compute_loss(indices):
        loss = (weights @ torch.tensor(gradient)).view(1, 1)
        return loss, {"loss": (loss, valid)}

    metrics = step_optimizer(optimizer, compute_loss, torch.arange(1), valid, max_grad_norm)
    return metrics.compute_means()[SKIPPED_STEPS_TAG].item()


@pytest.mark.parametrize("max_grad_norm", [5, None])
def test_step_optimizer_equals_clip_grad_norm_and_plain_adam(max_grad_norm):
    weights, optimizer = create_fused_adam()
    expected = torch.nn.Parameter(torch.ones(2))
    plain_adam = torch.optim.Adam([expected], lr=0.1, weight_decay=0.01)
    for gradient in ([30.0, 40.0], [-0.3, 0.4], [-12.0, 5.0]):
        assert step_with_gradient(weights, optimizer, gradient, max_grad_norm) == 0
        expected.grad = torch.tensor(gradient)
        if max_grad_norm:
            torch.nn.utils.clip_grad_norm_([expected], max_grad_norm)
        plain_adam.step()
        assert_close(optimizer.state[weights], plain_adam.state[expected])
        assert_close(weights, expected)


@pytest.mark.parametrize("max_grad_norm", [5, None])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_step_optimizer_skips_non_finite_gradient(max_grad_norm, value):
    weights, optimizer = create_fused_adam()
    step_with_gradient(weights, optimizer, [3.0, 4.0], max_grad_norm)
    expected = copy.deepcopy((weights, optimizer.state[weights]))

    assert step_with_gradient(weights, optimizer, [value, 1.0], max_grad_norm) == 1
    assert_close((weights, optimizer.state[weights]), expected, atol=0, rtol=0)

    assert step_with_gradient(weights, optimizer, [3.0, 4.0], max_grad_norm) == 0
    assert optimizer.state[weights]["step"] == 2
    # With a constant gradient, each step of Adam is the learning rate.
    assert_close(weights.data, torch.full((2,), 0.8), atol=1e-4, rtol=0)


def test_shuffle_minibatches_partitions_sequences_in_new_order():
    valid = torch.ones(4, 50, dtype=torch.bool)
    first_epoch = list(shuffle_minibatches(valid, minibatch_size=60))
    second_epoch = list(shuffle_minibatches(valid, minibatch_size=60))
    assert [len(indices) for indices in first_epoch] == [16, 17, 17]
    assert sorted(torch.cat(first_epoch).tolist()) == list(range(50))
    assert torch.cat(first_epoch).tolist() != torch.cat(second_epoch).tolist()
