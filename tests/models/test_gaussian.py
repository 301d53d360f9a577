from math import log

import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from ensemble_rl.models import gaussian


def test_gaussian_functions_match_torch_distributions():
    actions, mean, log_std, other_mean, other_log_std = torch.randn(5, 7, 3).double()
    first = Normal(mean, log_std.exp())
    second = Normal(other_mean, other_log_std.exp())
    assert_close(gaussian.compute_log_prob(actions, mean, log_std), first.log_prob(actions).sum(1))
    assert_close(gaussian.compute_entropy(log_std), first.entropy().sum(1))
    kl = gaussian.compute_kl(mean, log_std, other_mean, other_log_std)
    assert_close(kl, kl_divergence(first, second).sum(1))


def test_kl_of_equal_narrow_gaussians_is_zero():
    mean = torch.randn(23)
    log_std = torch.full((23,), log(0.02))
    assert gaussian.compute_kl(mean, log_std, mean, log_std) == 0
