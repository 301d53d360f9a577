"""`PPO.update` is also the update of SAPG and CPO, so some tests use CPO to cover every role."""

import sys

import numpy as np
import pytest
import torch
from rl_games.algos_torch.running_mean_std import RunningMeanStd
from torch.testing import assert_close

from ensemble_rl.rollout.batches import Role
from ensemble_rl.utils.compilation import enable_compiler, is_compiler_enabled
from tests.support.agents import (
    build_sequence_groups,
    freeze_parameters,
    train_iterations,
    update_algorithm,
)
from tests.support.bf16 import emulate_bf16_if_needed
from tests.support.host_reads import NoHostReads
from tests.support.noise_env import NoiseEnv


@pytest.mark.parametrize("lstm_units", [0, 768])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_update_at_zero_learning_rate_reproduces_behavior_policy(
    make_agent, record_calls, precision, lstm_units
):
    """Uses the published network, because rounding errors grow with its size."""
    agent = make_agent(
        "CPO",
        NoiseEnv(24, num_observations=99, num_actions=23),
        lstm_units,
        network={"mlp": {"units": [768, 512, 256]}, "initial_log_std": -2},
        precision=precision,
        learning_rate=0,
        horizon_length=16,
        seq_length=16,
        mini_epochs=1,
    )
    loss_calls = record_calls(agent.algorithm, "compute_loss")
    for _ in range(2):  # The second iteration has a carried LSTM state and updated normalizers.
        with emulate_bf16_if_needed(precision):
            assert 0 <= train_iterations(agent)["info/kl"] < 0.05 * agent.settings.kl_threshold
        assert agent.rollout.resets[1:-1].sum() > 40

    log_ratios = []
    for (batch, _, log_prob), _ in loss_calls:
        is_on_policy = batch.sequences.role == Role.ON_POLICY
        log_ratios.append((log_prob - batch.behavior_log_prob)[:, is_on_policy].flatten())
    ratios = torch.cat(log_ratios).exp()
    assert len(ratios) == 2 * 24 * 16
    if precision == "fp32":
        assert (ratios - 1).abs().max() < 1e-4


def test_normalize_targets_uses_common_statistics_for_all_groups(make_agent):
    agent = make_agent("CPO")
    agent.collect()
    groups = build_sequence_groups(agent)
    sequences = agent.algorithm.normalize_targets(groups)

    advantages = torch.cat([group.advantage for group in groups], 1)
    assert_close(sequences.advantage, (advantages - advantages.mean()) / advantages.std())
    on_policy_targets = groups[0].value_target
    std = (on_policy_targets.var(correction=0) + 1e-5).sqrt()
    for field in ("old_value", "value_target"):
        values = torch.cat([getattr(group, field) for group in groups], 1)
        assert_close(getattr(sequences, field), (values - on_policy_targets.mean()) / std)


def test_normalize_targets_clamps_values_as_rl_games_does(make_agent):
    agent = make_agent("PPO", horizon_length=32)
    agent.collect()
    agent.rollout.rewards[0, 0] = 1000
    (on_policy,) = build_sequence_groups(agent)
    targets = agent.algorithm.normalize_targets([on_policy]).value_target

    rl_games_normalizer = RunningMeanStd((1,)).eval()
    rl_games_normalizer.running_mean[:] = agent.model.value_mean_std.mean
    rl_games_normalizer.running_var[:] = agent.model.value_mean_std.variance
    expected = rl_games_normalizer(on_policy.value_target.reshape(-1, 1))[:, 0]
    assert targets.max() == 5
    assert_close(targets.flatten(), expected)


def test_normalizers_count_each_valid_row_once(make_agent):
    env = NoiseEnv(12, invalid_fraction=0.1)
    agent = make_agent("CPO", env, mini_epochs=3)
    first_observations = agent.rollout.observations[-1].clone()
    train_iterations(agent, 2)

    observations = [first_observations, *(each.observations for each in env.transitions[:-1])]
    is_invalid = torch.stack([each.info["invalid"] for each in env.transitions])
    rows = torch.stack(observations)[~is_invalid].numpy()
    model = agent.model
    assert model.running_mean_std.count == model.value_mean_std.count == len(rows) < 192
    np.testing.assert_allclose(model.running_mean_std.mean, rows.mean(0), rtol=1e-5)
    np.testing.assert_allclose(model.running_mean_std.variance, rows.var(0), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "num_policies", "expected_steps"), [("PPO", 1, 4), ("SAPG", 6, 4), ("CPO", 6, 8)]
)
def test_mini_epoch_has_published_number_of_optimizer_steps(
    make_agent, name, num_policies, expected_steps
):
    agent = make_agent(
        name, num_policies=num_policies, horizon_length=16, seq_length=16, mini_epochs=1
    )
    train_iterations(agent)
    assert agent.optimizer.state[agent.model.log_std]["step"] == expected_steps


def test_update_does_not_synchronize_with_host(make_agent):
    agent = make_agent(
        "CPO",
        reverse_kl_temperature=0.1,
        adversarial_reward_coef=0.1,
        discriminator_units=[8],
        value_bootstrap=False,  # Finding the time-outs synchronizes once per group of sequences.
    )
    # On a CPU, and only there, fused Adam reads a tensor learning rate on the host.
    freeze_parameters(agent)
    train_iterations(agent)
    with NoHostReads() as monitor:
        update_algorithm(agent)
        agent.algorithm.after_update(agent.rollout, {})
    assert monitor.operations > 1000


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Nothing is compiled under Isaac Gym.")
def test_compiled_update_equals_eager_update(make_agent):
    def train_weights(torch_compile):
        agent = make_agent(
            "CPO", reverse_kl_temperature=0.1, minibatch_size=40, torch_compile=torch_compile
        )
        train_iterations(agent, 2)
        return agent.model.state_dict()

    enable_compiler()
    # The batch size varies, so kernels for the first size would be compiled and then replaced.
    with torch._dynamo.config.patch(assume_static_by_default=False):
        compiled = train_weights(torch_compile=True)
    assert is_compiler_enabled(), "The LSTM fell back to eager execution."
    assert_close(compiled, train_weights(torch_compile=False), atol=2e-5, rtol=1e-4)
