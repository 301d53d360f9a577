import torch
from torch import tensor
from torch.testing import assert_close

from ensemble_rl.rollout import returns


def test_td_errors_and_gae_match_hand_computed_values():
    # At step 1, column 0 continues, column 1 terminates, column 2 times out and 3 is invalid.
    rewards = tensor([1.0, 2, 3])[:, None].expand(3, 4)
    values = tensor([2.0, 4, 6, 8])[:, None].expand(4, 4)
    dones = torch.zeros(3, 4, dtype=torch.bool)
    dones[1, 1:3] = True
    final_values = torch.zeros(3, 4)
    final_values[1, 2] = 10
    valid = torch.ones(3, 4, dtype=torch.bool)
    valid[1, 3] = False

    td_errors = returns.compute_td_errors(rewards, values, final_values, dones, gamma=0.5)
    assert td_errors.tolist() == [[1, 1, 1, 1], [1, -2, 3, 1], [1, 1, 1, 1]]
    advantages = returns.compute_gae(td_errors, dones, valid, decay=0.25)
    assert advantages.tolist() == [[1.3125, 0.5, 1.75, 1], [1.25, -2, 3, 0], [1, 1, 1, 1]]


def test_standardize_ignores_invalid_entries():
    result = returns.standardize(tensor([1.0, 3, 99, 5]), tensor([True, True, False, True]))
    assert_close(result, tensor([-1.0, 0, 0, 1]))


def test_standardize_treats_weights_as_repetitions():
    values = tensor([1.0, 4, 9, 99])
    weights = tensor([1.0, 3, 1, 0])
    repeated = tensor([1.0, 4, 4, 4, 9])
    expected = (values - repeated.mean()) / repeated.std()
    expected[3] = 0
    assert_close(returns.standardize(values, weights), expected)
