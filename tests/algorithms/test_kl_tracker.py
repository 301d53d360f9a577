from math import log

import pytest

from tests.support.agents import freeze_parameters, update_algorithm

MEAN_SHIFT = 0.5
SHIFT_KL = 2 * MEAN_SHIFT**2 / 2  # For 2 actions with standard deviation 1.


@pytest.mark.parametrize("lstm_units", [0, 8])
@pytest.mark.parametrize(
    ("kl_from", "rate_factor"), [("previous_pass", 1.5**2), ("rollout", 1.5**-4)]
)
def test_learning_rate_adapts_to_selected_kl(make_agent, lstm_units, kl_from, rate_factor):
    agent = make_agent(
        "CPO", lstm_units=lstm_units, mini_epochs=4, learning_rate=1e-4, kl_from=kl_from
    )
    freeze_parameters(agent)
    agent.collect()
    agent.model.mean_head.bias.data += MEAN_SHIFT

    metrics = update_algorithm(agent)
    assert metrics["info/kl"].item() == pytest.approx(SHIFT_KL, rel=1e-4)
    # Only the first of the 4 mini-epochs differs from the previous one.
    assert metrics["info/kl_per_pass"].item() == pytest.approx(SHIFT_KL / 4, rel=1e-4)
    assert agent.algorithm.learning_rate.item() == pytest.approx(1e-4 * rate_factor)


@pytest.mark.parametrize(
    ("kl_from", "off_policy_fraction"), [("previous_pass", 0), ("with_off_policy", 1 / 4)]
)
def test_epoch_kl_includes_off_policy_samples_only_if_configured(
    make_agent, kl_from, off_policy_fraction
):
    """Three blocks are on-policy and one is off-policy. CPO's two coupling blocks never count."""
    agent = make_agent("CPO", lstm_units=0, mini_epochs=1, kl_from=kl_from)
    freeze_parameters(agent)
    agent.model.latents.data.zero_()
    agent.model.log_std.data[agent.leader] = log(2)
    follower_to_leader_kl = 2 * (log(2) + 1 / 8 - 1 / 2)  # KL(N(0, 1) || N(0, 4)) for 2 actions
    agent.collect()

    metrics = update_algorithm(agent)
    expected = off_policy_fraction * follower_to_leader_kl
    assert metrics["info/kl_per_pass"].item() == pytest.approx(expected, abs=1e-5)
    assert metrics["info/kl"].item() == pytest.approx(0, abs=1e-6)
