import numpy as np
import pytest
import torch

import ensemble_rl
from tests.support.commands import ROOT


@pytest.mark.parametrize(
    ("name", "num_observations", "num_actions", "max_action"),
    [
        ("format_1", 99, 23, 1),
        ("format_1_capo", 3, 1, 2),
        ("format_1_pbt", 3, 1, 2),
        ("format_2", 99, 23, 1),
    ],
)
def test_load_policy_reads_every_checkpoint_format(name, num_observations, num_actions, max_action):
    policy = ensemble_rl.load_policy(ROOT / f"tests/data/{name}.pth")
    assert policy(np.zeros(num_observations)).shape == (num_actions,)
    assert policy.scale_actions(torch.full((num_actions,), 9.0)).unique().tolist() == [max_action]
    with pytest.raises(ensemble_rl.UserError, match=f"takes {num_observations} observations"):
        policy(np.zeros((2, 1000)))
