import pytest
import torch
from torch.testing import assert_close

from tests.support.agents import train_iterations
from tests.support.noise_env import NoiseEnv


def test_agent_built_without_hydra_equals_agent_of_command(make_agent, make_agent_from_arguments):
    agent = make_agent("CPO", seed=7, tau=0.8)
    train_iterations(agent, 2)
    expected = make_agent_from_arguments("CPO", NoiseEnv(12), "num_policies=3", "seed=7", tau=0.8)
    train_iterations(expected, 2)
    assert_close(agent.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)


def test_restore_loads_optimizers_and_adapted_learning_rate(make_agent):
    config = {"adversarial_reward_coef": 0.01, "discriminator_units": [8], "learning_rate": 1e-4}
    trained = make_agent("CPO", max_epochs=3, **config)
    trained.train()
    restored = make_agent("CPO", seed=7, **config)
    restored.restore(f"{trained.nn_dir}/last.pth")

    actual = restored.get_full_state_weights()
    expected = trained.get_full_state_weights()
    for key in ("model", "optimizer", "discriminator", "discriminator_optimizer"):
        assert_close(actual[key], expected[key], atol=0, rtol=0)
    assert restored.epoch_num == 3
    assert restored.frame == 3 * 12 * 8
    assert restored.best.score == trained.best.score
    assert restored.optimizer.param_groups[0]["lr"] is restored.algorithm.learning_rate
    assert restored.get_param("learning_rate") == trained.get_param("learning_rate") > 2e-4


class FailingEnv(NoiseEnv):
    """Raises `error` in the third step of the fourth rollout."""

    def __init__(self, error):
        super().__init__(12)
        self.error = error

    def step(self, actions):
        if len(self.transitions) == 3 * 8 + 2:
            raise self.error
        return super().step(actions)


@pytest.mark.parametrize("error", [SystemExit(0), RuntimeError("The simulator crashed.")])
def test_exit_or_error_inside_step_saves_last_complete_iteration(make_agent, error):
    agent = make_agent("SAPG", FailingEnv(error))
    with pytest.raises(type(error)):
        agent.train()
    expected = make_agent("SAPG", max_epochs=3)
    expected.train()
    for name in ("last", "best"):
        checkpoint = torch.load(f"{agent.nn_dir}/{name}.pth", weights_only=True)
        assert (checkpoint["epoch"], checkpoint["frame"]) == (3, 3 * 12 * 8)
        assert_close(checkpoint["model"], expected.model.state_dict(), atol=0, rtol=0)

    resumed = make_agent("SAPG", max_epochs=4)
    resumed.restore(f"{agent.nn_dir}/last.pth")
    assert resumed.train()[1] == 4
