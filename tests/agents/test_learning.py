"""Whole agents on tasks with a known optimum."""

import pytest
import torch
from gymnasium.spaces import Box

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.rollout import returns
from tests.support.agents import train_iterations
from tests.support.bf16 import emulate_bf16_if_needed
from tests.support.cue_env import EPISODE_LENGTH, CueEnv

# Over seeds 1 to 10, each tested agent's return averages 2.6 to 3.1, with a standard deviation of
# at most 0.4 and a minimum of 2.08. Neither control exceeds 0.05. Rounding acts as another seed.
RETURN_THRESHOLD = 1.5


@pytest.fixture
def train_and_evaluate(make_agent):
    def run(name, precision="fp32", lstm_units=16, seed=1):
        agent = make_agent(
            name,
            CueEnv(192, seed),
            lstm_units,
            seed,
            precision=precision,
            seq_length=8,
            learning_rate=3e-3,
            e_clip=0.2,
        )
        with emulate_bf16_if_needed(precision):
            train_iterations(agent, 30)
            return evaluate_leader(agent.model)

    return run


@torch.no_grad()
def evaluate_leader(model, episode_count=2048):
    env = CueEnv(episode_count, seed=0)
    policy = torch.full((episode_count,), model.leader)
    resets = torch.zeros(1, episode_count, dtype=torch.bool)
    observations = env.reset()
    state = model.create_initial_state(episode_count)
    mean_return = 0.0
    for _ in range(EPISODE_LENGTH):
        prediction = model(observations[None], policy, state, resets)
        state = prediction.state
        observations, rewards, _, _ = env.step(prediction.mean[0])
        mean_return += rewards.mean().item()
    return mean_return


@pytest.mark.parametrize(
    ("name", "precision"), [("PPO", "fp32"), ("SAPG", "fp32"), ("CPO", "bf16")]
)
def test_recurrent_agent_learns_memory_task(train_and_evaluate, name, precision):
    assert train_and_evaluate(name, precision) > RETURN_THRESHOLD


def test_feedforward_agent_stays_at_zero_return(train_and_evaluate):
    assert train_and_evaluate("SAPG", lstm_units=0) == pytest.approx(0, abs=0.5)


def test_agent_with_misaligned_advantages_does_not_learn(train_and_evaluate, monkeypatch):
    compute_td_errors = returns.compute_td_errors
    monkeypatch.setattr(
        returns, "compute_td_errors", lambda *inputs: compute_td_errors(*inputs).roll(1, 1)
    )
    assert train_and_evaluate("SAPG") < RETURN_THRESHOLD / 2


class ConstantRewardEnv(VecEnv):
    """Has one state and a scaled reward of 1. Episodes time out after 3 steps."""

    num_envs = 12

    def __init__(self):
        self._step_count = 0

    def get_env_info(self):
        return {"observation_space": Box(0.0, 1.0, (1,)), "action_space": Box(-1.0, 1.0, (1,))}

    def reset(self):
        return torch.zeros(self.num_envs, 1)

    def step(self, actions):
        self._step_count += 1
        dones = torch.full((self.num_envs,), self._step_count % 3 == 0)
        info = {"time_outs": dones, "final_observation": self.reset()}
        return self.reset(), torch.full((self.num_envs,), 100.0), dones, info


def test_critic_bootstraps_at_time_outs(make_agent):
    agent = make_agent("PPO", ConstantRewardEnv(), lstm_units=0, gamma=0.8, learning_rate=0.01)
    train_iterations(agent, 60)
    assert agent.rollout.values.mean().item() == pytest.approx(1 / (1 - 0.8), rel=0.03)
