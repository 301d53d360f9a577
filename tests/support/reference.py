"""Reference implementations of the network and the returns, one row at a time, from torch's layers.

The functions that take an agent read its first rollout from the transitions of its `NoiseEnv`.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional
from torch.testing import assert_close

# The defaults of the test agents' task.
_GAMMA = 0.99
_REWARD_SCALE = 0.01


def run_network_step(model, observation, policy, state):
    """Return the action mean, the normalized value and the next LSTM state for one observation."""
    statistics = model.running_mean_std
    features = (observation - statistics.mean) / (statistics.variance + 1e-5).sqrt()
    features = features.float().clamp(-5, 5)
    if model.latents is not None:
        features = torch.cat((features, model.latents[policy]))

    def run_mlp(features):
        for layer in model.layers:
            features = functional.elu(layer(features))
        return features

    if model.lstm:
        state = model.lstm(features if model.lstm_comes_first else run_mlp(features), state)
        features = model.layer_norm(state[0])
    if model.lstm_comes_first or not model.lstm:
        features = run_mlp(features)
    return model.mean_head(features), model.value_head(features)[0], state


class Replay(NamedTuple):
    values: Tensor
    """[H]: V(s)."""
    next_values: Tensor
    """[H]: V(s'), which is that of the final observation after a time-out, and 0 if terminal."""
    means: Tensor
    """[H, actions]."""


@torch.no_grad()
def replay_env(agent, env_index, policy):
    """Evaluate one environment's steps under the ID `policy`.

    Each sequence starts from the LSTM state that the behavior policy had there.
    """
    model = agent.model
    transitions = agent.env.transitions
    behavior_policy = int(agent.blocks.policy_of_env[env_index])
    observations = [agent.rollout.observations[0], *(each.observations for each in transitions)]
    values = []
    final_values = []
    means = []
    behavior_state = None
    state = None
    for t, step_observations in enumerate(observations):
        if t > 0 and (transitions[t - 1].dones | transitions[t - 1].info["invalid"])[env_index]:
            behavior_state = None
            state = None
        if t % agent.rollout.sequence_length == 0:
            state = behavior_state
        observation = step_observations[env_index]
        _, _, behavior_state = run_network_step(model, observation, behavior_policy, behavior_state)
        mean, value, state = run_network_step(model, observation, policy, state)
        values.append(_denormalize_value(model, value))
        means.append(mean)
        if t < len(transitions):
            info = transitions[t].info
            final_value = 0.0
            if info["time_outs"][env_index]:
                final_observation = info["final_observation"][env_index]
                _, value, _ = run_network_step(model, final_observation, policy, state)
                final_value = _denormalize_value(model, value)
            final_values.append(final_value)

    next_values = [
        final_values[t] if transition.dones[env_index] else values[t + 1]
        for t, transition in enumerate(transitions)
    ]
    return Replay(torch.tensor(values[:-1]), torch.tensor(next_values), torch.stack(means[:-1]))


def compute_log_probs(agent, env_index, policy):
    """Return the log-probabilities [H] of one environment's actions under the ID `policy`."""
    std = agent.model.log_std[policy].detach().exp()
    distribution = Normal(replay_env(agent, env_index, policy).means, std)
    return distribution.log_prob(agent.rollout.actions[:, env_index]).sum(1)


def compute_advantages(agent, env_index, replay, gae_lambda, reward_bonus=0, max_steps=None):
    """Compute GAE [H] as its defining sum, with at most `max_steps` terms."""
    transitions = agent.env.transitions
    horizon = len(transitions)
    rewards = torch.stack([transition.rewards[env_index] for transition in transitions])
    rewards = _REWARD_SCALE * rewards + reward_bonus
    td_errors = rewards + _GAMMA * replay.next_values - replay.values
    advantages = torch.zeros(horizon)
    for start in range(horizon):
        for t in range(start, min(start + (max_steps or horizon), horizon)):
            if transitions[t].info["invalid"][env_index]:
                break
            advantages[start] += (_GAMMA * gae_lambda) ** (t - start) * td_errors[t]
            if transitions[t].dones[env_index]:
                break
    return advantages


def collect_with_random_statistics(agent):
    """Collect a rollout with normalizers that are not the identity."""
    valid = torch.ones(50, dtype=torch.bool)
    agent.model.running_mean_std.update(2 + 3 * torch.randn(50, 5), valid)
    agent.model.value_mean_std.update(1 + 2 * torch.randn(50), valid)
    agent.collect()


def list_env_policy_pairs(agent, sequences):
    """Return the distinct pairs of an environment index and a policy ID, in sorted order."""
    env_indices = sequences.starts % agent.rollout.num_envs
    return sorted(set(zip(env_indices.tolist(), sequences.policy.tolist())))


def assert_targets_match(agent, sequences, gae_lambda, reward_bonus=None, value_target_steps=None):
    """Compare the masks, advantages, values and value targets of `sequences` with the reference.

    `reward_bonus` [H, N] is added to the scaled rewards.
    """
    for env_index, policy in list_env_policy_pairs(agent, sequences):
        replay = replay_env(agent, env_index, policy)
        bonus = 0 if reward_bonus is None else reward_bonus[:, env_index]
        advantages = compute_advantages(agent, env_index, replay, gae_lambda, bonus)
        residuals = advantages
        if value_target_steps:
            residuals = compute_advantages(agent, env_index, replay, 1, bonus, value_target_steps)
        expected_fields = {
            "advantage": advantages,
            "old_value": replay.values,
            "value_target": replay.values + residuals,
        }

        is_selected = sequences.starts % agent.rollout.num_envs == env_index
        indices = (is_selected & (sequences.policy == policy)).nonzero()[:, 0]
        selected = sequences.select(indices[sequences.starts[indices].argsort()])
        valid = selected.valid.t().flatten()
        assert valid.tolist() == [
            not transition.info["invalid"][env_index] for transition in agent.env.transitions
        ]
        for field, expected in expected_fields.items():
            actual = getattr(selected, field).t().flatten()
            assert_close(actual[valid], expected[valid], atol=1e-5, rtol=1e-5)


def _denormalize_value(model, value):
    statistics = model.value_mean_std
    return float(value * (statistics.variance + 1e-5).sqrt() + statistics.mean)
