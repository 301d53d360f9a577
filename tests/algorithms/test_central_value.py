import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

from ensemble_rl.envs.base import VecEnv
from ensemble_rl.rollout.batches import gather_minibatch
from tests.support.agents import build_sequence_groups, load_player, train_iterations
from tests.support.noise_env import PrivilegedNoiseEnv


class PrivilegedBonusEnv(VecEnv):
    """Has one-step episodes whose reward is a bonus minus the squared error from a target action.

    The observation is the target, and the privileged state is the bonus.
    """

    def __init__(self, num_envs, num_privileged=1):
        self.num_envs = num_envs
        self._num_privileged = num_privileged

    def get_env_info(self):
        box = Box(-1.0, 1.0, (1,))
        return {"observation_space": box, "action_space": box, "privileged": self._num_privileged}

    def reset(self):
        self._targets = torch.rand(self.num_envs) - 0.5
        self._bonuses = 10 * torch.randn(self.num_envs)
        return torch.stack((self._targets, self._bonuses), 1)[:, : 1 + self._num_privileged]

    def step(self, actions):
        rewards = 100 * (self._bonuses - (actions[:, 0].clamp(-1, 1) - self._targets).square())
        return self.reset(), rewards, torch.ones(self.num_envs, dtype=torch.bool), {}


@pytest.mark.parametrize(
    ("name", "num_policies", "lstm_units"), [("CPO", 3, 8), ("PBT", 3, 8), ("CAPO", 1, 0)]
)
def test_central_value_learns_from_privileged_state_that_player_does_not_need(
    make_agent_from_arguments, name, num_policies, lstm_units
):
    agent = make_agent_from_arguments(
        name,
        PrivilegedBonusEnv(96),
        "max_iterations=25",
        f"num_policies={num_policies}",
        lstm_units=lstm_units,
        learning_rate=5e-3,
        clip_value=False,
        use_diagnostics=True,
    )
    agent.train()
    assert train_iterations(agent)["diagnostics/exp_var"] > 0.98

    player = load_player(agent, PrivilegedBonusEnv(2, num_privileged=0))
    low_action, high_action = player.get_action(torch.tensor([[-0.4], [0.4]]), True)[:, 0]
    assert high_action - low_action > 0.3


def test_recurrent_central_value_reproduces_rollout_values(make_agent_from_arguments):
    agent = make_agent_from_arguments(
        "SAPG",
        PrivilegedNoiseEnv(24),
        "num_policies=3",
        "+train.params.config.central_value_config.network.rnn={name:gru,units:4,layers:2}",
        lstm_units=0,
        learning_rate=0,
        normalize_value=False,
    )
    train_iterations(agent)
    agent.collect()
    on_policy, _ = build_sequence_groups(agent)
    batch = gather_minibatch(agent.rollout, on_policy)
    actor_critic = agent.algorithm.central_value.actor_critic
    values, _ = actor_critic.run_critic(
        batch.observations, on_policy.policy, batch.state, batch.resets
    )

    assert values.shape == (4, 48)
    assert batch.state.cell.any()
    assert_close(values, on_policy.old_value)
    assert actor_critic.critic.running_mean_std.mean.tolist() == pytest.approx([3, 3], abs=0.4)
