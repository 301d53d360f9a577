import copy

import pytest
import torch
from rl_games.torch_runner import _override_sigma
from torch.testing import assert_close

from tests.support.agents import train_iterations
from tests.support.fixed_success_env import FixedSuccessEnv
from tests.support.noise_env import NoiseEnv


class ReplayEnv(NoiseEnv):
    """Repeats the recorded transitions of the environments `envs` of another `NoiseEnv`."""

    def __init__(self, transitions, first_observations, envs):
        super().__init__(envs.stop - envs.start)
        self._recording = iter(transitions)
        self._first_observations = first_observations
        self._envs = envs

    def reset(self):
        return self._first_observations[self._envs]

    def step(self, actions):
        observations, rewards, dones, info = next(self._recording)
        envs = self._envs
        block_info = {key: values[envs] for key, values in info.items()}
        return observations[envs], rewards[envs], dones[envs], block_info


@pytest.fixture
def train_with_fixed_noise(monkeypatch):
    """Return a function that trains without shuffling, on action noise [iterations, H, N, 2]."""

    def train(agent, noise):
        samples = iter(noise)
        with monkeypatch.context() as patch:
            patch.setattr(torch, "randperm", lambda size, device: torch.arange(size))
            patch.setattr(torch.Tensor, "normal_", lambda tensor: tensor.copy_(next(samples)))
            train_iterations(agent, len(noise))

    return train


@pytest.mark.parametrize("lstm_units", [0, 8])
def test_member_equals_ppo_on_its_block_with_its_hyperparameters(
    make_agent, train_with_fixed_noise, lstm_units
):
    hyperparameters = {
        "gamma": 0.9,
        "e_clip": 0.03,
        "mini_epochs": 3,
        "critic_coef": 1.0,
        "grad_norm": 0.2,
        "kl_threshold": 0.016,
        "bounds_loss_coef": 1e-4,
        "learning_rate": 1e-2,
    }
    pbt = make_agent("PBT", NoiseEnv(12, invalid_fraction=0.1), lstm_units)
    member = pbt.algorithms[1]
    member.set_hyperparameters({**hyperparameters, "reward_scale": 0.5})
    initial_weights = copy.deepcopy(member.model.state_dict())
    first_observations = pbt.rollout.observations[-1].clone()
    noise = torch.randn(2, 8, 12, 2)
    train_with_fixed_noise(pbt, noise)

    envs = slice(4, 8)
    env = ReplayEnv(pbt.env.transitions, first_observations, envs)
    ppo = make_agent("PPO", env, lstm_units, reward_shaper={"scale_value": 0.5}, **hyperparameters)
    ppo.model.load_state_dict(initial_weights)
    train_with_fixed_noise(ppo, noise[:, :, envs])

    tolerance = 2e-4
    assert_close(member.model.state_dict(), ppo.model.state_dict(), atol=tolerance, rtol=1e-3)
    for name, parameter in ppo.model.named_parameters():
        assert (parameter - initial_weights[name]).abs().max() > 10 * tolerance


def test_checkpoint_selects_fittest_member_and_restores_population(make_agent):
    def make_population(**options):
        return make_agent(
            "PBT",
            FixedSuccessEnv([5, 9, 1, 6]),
            num_policies=4,
            fitness={"episodes": 8},
            population={"interval_frames": 64, "initial_delay_frames": 0, "mutation_rate": 1},
            **options,
        )

    trained = make_population(max_epochs=3)
    trained.train()
    best = torch.load(f"{trained.nn_dir}/best.pth", weights_only=True)
    assert best["leader"] == 1
    assert "population" not in best

    restored = make_population(seed=7)
    restored.restore(f"{trained.nn_dir}/last.pth")
    assert restored.model is restored.algorithms[1].model
    for actual, expected in zip(restored.algorithms, trained.algorithms):
        assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_sigma_argument_of_rl_games_reaches_every_member(make_agent):
    agent = make_agent("PBT", lstm_units=0)
    train_iterations(agent)
    agent.load_state_dict(agent.state_dict())  # The Runner restores a checkpoint first.
    _override_sigma(agent, {"sigma": -2})
    agent.collect()
    assert agent.rollout.log_std.tolist() == [[-2, -2]] * 3


def test_logged_return_is_not_biased_by_selecting_fittest_member(make_agent):
    config = {"num_policies": 8, "mini_epochs": 1, "minibatch_size_per_env": 8, "max_epochs": 30}
    agent = make_agent(
        "PBT", NoiseEnv(80), lstm_units=0, games_to_track=10, fitness={"episodes": 10}, **config
    )
    returns = {"logged": [], "fittest": []}
    for _ in range(30):
        train_iterations(agent)
        for key, policy in (("logged", agent.episodes.logged_policy), ("fittest", agent.leader)):
            means = agent.episodes.compute_means(policy)
            returns[key] += [means["return"]] if means else []
    # NoiseEnv's mean reward is 50, and an episode ends with probability 0.24 in each step.
    assert torch.tensor(returns["logged"]).mean() == pytest.approx(50 / 0.24, rel=0.1)
    assert torch.tensor(returns["fittest"]).mean() > 1.2 * 50 / 0.24
