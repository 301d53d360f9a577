import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.runner.builder import build_agent
from tests.support.agents import train_iterations
from tests.support.commands import config_overrides
from tests.support.environments import build_spec_and_env


class ClockEnv(gymnasium.Env):
    """Observes the number of steps that its episode has taken."""

    observation_space = action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.full(1, self.step_count, np.float32), 1.0, False, False, {}


gymnasium.register("Clock-v0", ClockEnv, max_episode_steps=20)


@pytest.fixture
def build_clock_agent(close_at_teardown):
    def build(**config):
        spec, env = build_spec_and_env(
            "task=Gymnasium",
            f"task.id={__name__}:Clock-v0",
            "train=SAPG",
            "num_envs=40",
            "num_policies=2",
            "train.params.network.mlp.units=[4]",
            *config_overrides(horizon_length=4, mini_epochs=1, **config),
        )
        agent = build_agent(spec, env)
        close_at_teardown(agent)
        agent.init_tensors()
        return agent

    return build


def count_time_outs(agent):
    """Return the time-outs [5, blocks] in the second episode's five rollouts."""
    train_iterations(agent, 5)
    counts = []
    for _ in range(5):
        train_iterations(agent)
        counts.append(agent.rollout.time_outs.view(4, 2, 20).sum((0, 2)))
    return torch.stack(counts)


def test_stagger_spreads_time_outs_evenly_in_every_block(build_clock_agent):
    assert ((count_time_outs(build_clock_agent()) - 4).abs() <= 1).all()
    expected = [[0, 0]] * 4 + [[20, 20]]
    assert count_time_outs(build_clock_agent(stagger_episodes=False)).tolist() == expected


def test_truncated_episode_bootstraps_from_its_own_last_observation(build_clock_agent):
    agent = build_clock_agent()
    train_iterations(agent)
    rollout = agent.rollout
    assert not rollout.dones.any()
    assert (rollout.observations[-1] == 4).all()
    train_iterations(agent)
    assert 6 <= rollout.resets[0].sum() <= 10
    assert_close(rollout.observations[0, :, 0], 4.0 * ~rollout.resets[0])


def test_truncated_episodes_are_not_logged_and_first_mean_needs_only_a_subset(build_clock_agent):
    agent = build_clock_agent(games_to_track=6)
    means = []
    for _ in range(12):
        train_iterations(agent)
        means.append(agent.episodes.compute_means(agent.leader).get("return"))
    # Four of the leader's environments time out in each rollout, from the fifth on.
    assert means == [None] * 5 + [20] * 7
