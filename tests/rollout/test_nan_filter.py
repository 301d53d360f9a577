import pytest
import torch
from torch.testing import assert_close

from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv
from tests.support.recall_env import RecallEnv

INVALID_VALUES = (torch.nan, torch.inf, -torch.inf, 1e30)


class RandomFaultEnv(RecallEnv):
    """In each step, 1% of the environments return one invalid value. It has no partial reset."""

    def step(self, actions):
        assert actions.isfinite().all()
        observations, rewards, dones, info = super().step(actions)
        outputs = (observations[:, 0], rewards, info["final_observation"][:, 1])
        for env_index in (torch.rand(self.num_envs) < 0.01).nonzero()[:, 0]:
            outputs[torch.randint(3, ())][env_index] = INVALID_VALUES[torch.randint(4, ())]
        return observations, rewards, dones, info


# A stationary policy's return is about 0.8. CPO's lowest return over five seeds is 9.2. CAPO has
# no memory, so its target is always visible. With seed 4, its return is negative unless the
# critic's initial values have the scale of the rewards.
@pytest.mark.parametrize(
    ("name", "visible_steps", "options", "min_return"),
    [
        ("CPO", 2, {"lstm_units": 32}, 6),
        ("CAPO", 99, {"lstm_units": 0, "experts": 2, "mini_epochs": 4, "seed": 4}, 10),
    ],
    ids=["CPO", "CAPO"],
)
def test_agent_learns_despite_random_faults(make_agent, name, visible_steps, options, min_return):
    agent = make_agent(
        name,
        RandomFaultEnv(300, seed=0, visible_steps=visible_steps),
        network={"mlp": {"units": [32]}},
        horizon_length=16,
        seq_length=16,
        learning_rate=3e-3,
        kl_from="rollout",
        **options,
    )
    metrics = train_iterations(agent, 50)
    assert agent.episodes.compute_means(agent.leader)["return"] > min_return
    assert all(value.isfinite().all() for value in agent.model.state_dict().values())
    assert agent.model.running_mean_std.variance.max() < 2
    assert 15 < metrics["faults/episodes"] < 60
    assert metrics["faults/skipped_steps"] == 0


class SingleFaultEnv(NoiseEnv):
    """Environment 3 returns `value` in `field` at its third step, and terminates at its sixth."""

    def __init__(self, field, value):
        super().__init__(12)
        self._field = field
        self._value = value

    def step(self, actions):
        transition = super().step(actions)
        transition.dones[3] = len(self.transitions) == 6
        transition.info["time_outs"][3] = False
        if len(self.transitions) == 3:
            getattr(transition, self._field)[3] = self._value
        return transition


@pytest.mark.parametrize(
    ("field", "cause", "normalize_input"),
    [
        ("observations", "an observation", True),
        ("observations", "an observation", False),
        ("rewards", "a reward", True),
    ],
)
def test_nan_filter_excludes_rest_of_episode(make_agent, capsys, field, cause, normalize_input):
    weights = []
    for value in INVALID_VALUES:
        agent = make_agent("CPO", SingleFaultEnv(field, value), normalize_input=normalize_input)
        metrics = train_iterations(agent)
        assert (~agent.rollout.valid).nonzero().tolist() == [[t, 3] for t in range(2, 6)]
        assert metrics["faults/episodes"] == 1
        assert metrics["faults/rows_left_out"] == 4
        assert not (agent.rollout.dones & agent.rollout.valid)[:, 3].any()
        assert f"in {cause} at iteration 1" in capsys.readouterr().err
        weights.append(agent.model.state_dict())
    # The value's sign reaches the LSTM state only in the excluded rows.
    for other_weights in weights[1:]:
        assert_close(other_weights, weights[0], atol=1e-6, rtol=0)


class PersistentFaultEnv(NoiseEnv):
    """Environment 5 returns NaN observations until `reset_envs` resets it."""

    def __init__(self):
        super().__init__(12)
        self._is_faulty = torch.arange(12) == 5

    def step(self, actions):
        transition = super().step(actions)
        transition.observations[self._is_faulty] = torch.nan
        return transition

    def reset_envs(self, mask):
        self._is_faulty &= ~mask
        return torch.full((self.num_envs, self.num_observations), 7.0)


def test_nan_filter_resets_environment_with_persistent_fault(make_agent):
    agent = make_agent("SAPG", PersistentFaultEnv())
    assert train_iterations(agent)["faults/rows_left_out"] == 8
    assert train_iterations(agent)["faults/rows_left_out"] == 0
    assert agent.rollout.resets[0, 5]
    assert (agent.rollout.observations[0] == 7).all(1).nonzero().tolist() == [[5]]
