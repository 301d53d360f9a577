import copy
from collections import Counter
from math import exp, log, pi

import pytest
import torch
from rl_games.common import common_losses
from torch import tensor
from torch.distributions import Normal
from torch.testing import assert_close

from ensemble_rl.algorithms.cpo import adapt_coupling_coef
from ensemble_rl.models import chunking
from ensemble_rl.models.base import Prediction
from ensemble_rl.models.gaussian import compute_log_prob
from ensemble_rl.rollout.batches import Minibatch, Role, Sequences, gather_minibatch
from tests.support import reference
from tests.support.agents import build_sequence_groups, train_iterations, update_algorithm
from tests.support.noise_env import NoiseEnv

LEADER = 2


def compute_sample_losses(algorithm, samples, log_prob):
    """Call `compute_loss` on one-step sequences, whose weighted value loss is `critic_coef / 8`.

    Each sample is (role, policy, advantage, importance ratio, sample weight). Every action is 0.
    """
    role, policy, advantage, ratio, sample_weight = map(tensor, zip(*samples))
    count = len(samples)
    zeros = torch.zeros(1, count)
    sequences = Sequences(
        starts=torch.arange(count),
        policy=policy,
        role=role,
        sample_weight=sample_weight,
        valid=torch.ones(1, count, dtype=torch.bool),
        advantage=advantage[None],
        old_value=zeros,
        value_target=zeros + 0.5,
        log_clip_center=zeros,
    )
    batch = Minibatch(
        sequences=sequences,
        observations=torch.zeros(1, count, 5),
        resets=zeros.bool(),
        state=algorithm.model.create_initial_state(count),
        actions=torch.zeros(1, count, 2),
        behavior_mean=torch.zeros(1, count, 2),
        behavior_log_std=torch.zeros(count, 2),
        behavior_log_prob=log_prob.detach() - ratio.log(),
    )
    prediction = Prediction(batch.behavior_mean, batch.behavior_log_std, zeros, batch.state)
    return algorithm.compute_loss(batch, prediction, log_prob)


def test_compute_loss_matches_hand_computed_equation_10(make_agent):
    algorithm = make_agent(
        "CPO",
        coupling_coef=0.3,
        forward_kl_temperature=0.2,
        e_clip=0.1,
        critic_coef=4,
        follower_entropy_coef=0,
    ).algorithm
    samples = [
        (Role.ON_POLICY, 0, 3.0, 1.0, 1.0),
        (Role.ON_POLICY, LEADER, -1.0, 1.05, 1.0),
        (Role.OFF_POLICY, LEADER, 2.0, 1.5, 1.0),  # The ratio is clipped to 1.1.
        (Role.COUPLING, 0, 0.2 * log(4), 1.5, 1.0),  # exp(A / lambda_f) = 4
        (Role.COUPLING, 1, -0.2 * log(4), 1.5, 2.0),  # exp(A / lambda_f) = 1 / 4
        (Role.COUPLING, 1, 0.2 * log(101), 1.5, 1.0),  # The weight is capped at 100.
    ]
    log_prob = torch.full((1, 6), -2.0, requires_grad=True)
    loss, metrics = compute_sample_losses(algorithm, samples, log_prob)

    sapg_losses = [-3 + 0.5, 1.05 + 0.5, -1.1 * 2 + 0.5]
    coupling_losses = [0.3 * 2 * 4, 0.3 * 2 * 2 / 4, 0.3 * 2 * 100]
    assert_close(loss, tensor([sapg_losses + coupling_losses]))
    (gradient,) = torch.autograd.grad(loss.sum(), log_prob)
    assert_close(gradient, tensor([[-3, 1.05, 0, -0.3 * 4, -0.3 * 2 / 4, -0.3 * 100]]))
    logged_losses, coupling_mask = metrics["losses/coupling"]
    assert_close(logged_losses[coupling_mask], tensor([2 * 4, 2 / 4, 2 * 100]))
    assert metrics["losses/a_loss"][1].tolist() == [[True] * 3 + [False] * 3]


def test_reverse_kl_penalty_applies_to_followers_and_sends_no_gradient_to_leader(make_agent):
    algorithm = make_agent(
        "CPO", reverse_kl_temperature=0.4, critic_coef=0, follower_entropy_coef=0
    ).algorithm
    model = algorithm.model
    model.mean_head.weight.data.zero_()
    model.mean_head.bias.data.zero_()
    model.log_std.data[:] = tensor([[-1.0], [-1], [0]])
    leader_log_prob = -log(2 * pi)  # Of the action (0, 0) under the leader's unit Gaussian.
    samples = [(Role.ON_POLICY, 0, 3.0, 1.0, 1.0), (Role.ON_POLICY, LEADER, 3.0, 1.0, 1.0)]
    log_prob = torch.full((1, 2), leader_log_prob + 2, requires_grad=True)
    loss, _ = compute_sample_losses(algorithm, samples, log_prob)

    follower_advantage = 3 - 0.4 * 2
    assert_close(loss, tensor([[-follower_advantage, -3]]))
    loss.sum().backward()
    assert_close(log_prob.grad, tensor([[-follower_advantage + 0.4, -3]]))
    # Here the model has computed only the leader's log-probability.
    assert all(parameter.grad is None for parameter in model.parameters())


def compute_reference_loss(agent, sequences, behavior_log_probs):
    """Compute CPO's objective one row at a time, with the PPO terms of rl-games."""
    model = agent.model
    rollout = agent.rollout
    entropy_coefs = [0.11, 0.06, 0.01]
    losses = []
    for index, start in enumerate(sequences.starts.tolist()):
        first_step, env_index = divmod(start, rollout.num_envs)
        policy = int(sequences.policy[index])
        state = tuple(buffer[first_step // 4, env_index] for buffer in rollout.states)
        leader_state = state
        for offset, t in enumerate(range(first_step, first_step + 4)):
            if rollout.resets[t, env_index]:
                state = None
                leader_state = None
            observation = rollout.observations[t, env_index]
            mean, value, state = reference.run_network_step(model, observation, policy, state)
            with torch.no_grad():
                leader_mean, _, leader_state = reference.run_network_step(
                    model, observation, LEADER, leader_state
                )
            if not rollout.valid[t, env_index]:
                continue

            action = rollout.actions[t, env_index]
            distribution = Normal(mean, model.log_std[policy].exp())
            log_prob = distribution.log_prob(action).sum()
            advantage = sequences.advantage[offset, index]
            if sequences.role[index] == Role.COUPLING:
                losses.append(-0.3 * log_prob * min((advantage / 0.2).exp(), 100))
                continue
            if policy != LEADER:
                leader = Normal(leader_mean, model.log_std[LEADER].detach().exp())
                advantage = advantage - 0.4 * (log_prob - leader.log_prob(action).sum())
            actor_loss = common_losses.actor_loss(
                -behavior_log_probs[env_index][t], -log_prob, advantage, True, 0.1
            )
            old_value = sequences.old_value[offset, index]
            value_target = sequences.value_target[offset, index]
            losses.append(
                actor_loss
                + 2 * common_losses.default_critic_loss(old_value, value, 0.1, value_target, True)
                - entropy_coefs[policy] * distribution.entropy().sum()
                + 0.5 * (mean.abs() - 1.1).clamp(min=0).square().sum()
            )
    return torch.stack(losses).mean()


@pytest.mark.parametrize("rows_per_chunk", [4096, 40])
def test_update_gradient_matches_row_by_row_objective(
    make_agent, record_calls, monkeypatch, rows_per_chunk
):
    monkeypatch.setitem(chunking._ROWS_PER_CHUNK, "cpu", rows_per_chunk)
    agent = make_agent(
        "CPO",
        NoiseEnv(12, invalid_fraction=0.1),
        coupling_coef=0.3,
        reverse_kl_temperature=0.4,
        entropy_coef=0.01,
        follower_entropy_coef=0.2,
        bounds_loss_coef=0.5,
        minibatch_size_per_env=999,
        mini_epochs=1,
        truncate_grads=False,
        learning_rate=0,
    )
    model = agent.model
    model.log_std.data.uniform_(-0.3, 0.3)
    model.mean_head.bias.data[0] = 1.2
    reference.collect_with_random_statistics(agent)
    behavior_log_probs = [
        reference.compute_log_probs(agent, index, index // 4) for index in range(12)
    ]
    for parameter in model.parameters():  # So that some ratios and values are clipped.
        parameter.data += 0.03 * torch.randn_like(parameter)

    input_statistics = copy.deepcopy(model.running_mean_std.state_dict())
    normalize_calls = record_calls(agent.algorithm, "normalize_targets")
    update_algorithm(agent)
    model.running_mean_std.load_state_dict(input_statistics)

    loss = compute_reference_loss(agent, normalize_calls[0].result, behavior_log_probs)
    parameters = dict(model.named_parameters())
    expected = dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values()))))
    actual = {name: parameter.grad for name, parameter in parameters.items()}
    assert_close(actual, expected, atol=2e-5, rtol=1e-3)


def test_build_sequences_adds_one_follower_block_and_leader_block_per_follower(make_agent):
    agent = make_agent("CPO", NoiseEnv(11))
    agent.collect()
    groups = build_sequence_groups(agent)
    roles = [group.role.unique().tolist() for group in groups]
    assert roles == [[Role.ON_POLICY], [Role.OFF_POLICY], [Role.COUPLING]]

    blocks = [range(3), range(3, 7), range(7, 11)]
    on_policy, off_policy, coupling = (
        reference.list_env_policy_pairs(agent, group) for group in groups
    )
    assert on_policy == [(index, policy) for policy, block in enumerate(blocks) for index in block]
    assert off_policy in [[(index, LEADER) for index in block] for block in blocks[:LEADER]]
    assert coupling == [(index, follower) for index in blocks[LEADER] for follower in (0, 1)]


def test_adversarial_reward_applies_only_to_on_policy_samples_of_followers(make_agent):
    agent = make_agent("CPO", adversarial_reward_coef=0.5, discriminator_units=[8])
    reference.collect_with_random_statistics(agent)
    network = agent.algorithm.discriminator.network
    inputs = torch.cat((agent.rollout.observations[:-1], agent.rollout.actions), 2)
    with torch.no_grad():
        logits = network.head(torch.nn.functional.elu(network.layers[0](inputs)))
    reward_bonus = torch.zeros(8, 12)
    for env_index in range(8):
        reward_bonus[:, env_index] = 0.5 * logits.log_softmax(2)[:, env_index, env_index // 4]

    on_policy, off_policy, coupling = build_sequence_groups(agent)
    reference.assert_targets_match(agent, on_policy, gae_lambda=0.95, reward_bonus=reward_bonus)
    reference.assert_targets_match(agent, off_policy, gae_lambda=0)
    reference.assert_targets_match(agent, coupling, gae_lambda=0)


@torch.no_grad()
def compute_coupling_loss(agent, sequences):
    batch = gather_minibatch(agent.rollout, sequences)
    prediction = agent.algorithm.predict(batch, sequences.policy)
    log_prob = compute_log_prob(batch.actions, prediction.mean, prediction.log_std)
    losses, _ = agent.algorithm.compute_loss(batch, prediction, log_prob)
    return losses.sum().item()


def test_couple_to_one_follower_keeps_expected_coupling_loss(make_agent):
    agent = make_agent("CPO", NoiseEnv(16), lstm_units=0, num_policies=4, off_policy_blocks=0)
    agent.model.log_std.data[:] = tensor([[-2.0], [0], [1], [0]])
    agent.collect()
    expected = compute_coupling_loss(agent, build_sequence_groups(agent)[-1])

    agent.algorithm.set_hyperparameters({"couple_to_one_follower": True})
    losses = []
    for _ in range(300):
        _, coupling = build_sequence_groups(agent)
        assert (coupling.starts % 16).unique().tolist() == [12, 13, 14, 15]
        assert sorted(Counter(coupling.policy.tolist()).values()) == [8, 8, 16]
        losses.append(compute_coupling_loss(agent, coupling))
    assert tensor(losses).std() > 0.1 * expected
    assert tensor(losses).mean().item() == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("scale", [1e-5, 1e-2])
@pytest.mark.parametrize("power", [0.4, 1.5])
def test_adapt_coupling_coef_converges_to_target_ess_rate(scale, power):
    coupling_coef = 1e-3
    for _ in range(40):
        ess_rate = max(exp(-((scale / coupling_coef) ** power)), 1e-9)
        coupling_coef = adapt_coupling_coef(coupling_coef, ess_rate, target=0.8)
    assert ess_rate == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("follower_log_std", "factor"), [(-1.0, 4), (0.0, 1 / 4)])
def test_adapted_coupling_coef_scales_loss_and_is_restored(make_agent, follower_log_std, factor):
    """The ESS rate is far from its target, so each iteration doubles or halves beta."""
    agent = make_agent(
        "CPO", coupling_coef=1e-3, target_ess_rate=0.9, diagnostics_interval=1, learning_rate=0
    )
    agent.model.latents.data.zero_()
    agent.model.log_std.data[:LEADER] = follower_log_std
    coupling_coef = train_iterations(agent, 2)["ensemble/coupling_coef"]
    assert coupling_coef == pytest.approx(1e-3 * factor)

    coupling = build_sequence_groups(agent)[-1]
    adapted_loss = compute_coupling_loss(agent, coupling)
    agent.save(f"{agent.nn_dir}/last")
    agent.algorithm.coupling_coef = 1e-3
    assert adapted_loss == pytest.approx(factor * compute_coupling_loss(agent, coupling))
    agent.restore(f"{agent.nn_dir}/last.pth")
    assert agent.algorithm.coupling_coef == coupling_coef
