import pytest
import torch
from torch.testing import assert_close

from tests.support import capo_reference
from tests.support.agents import train_iterations
from tests.support.host_reads import NoHostReads
from tests.support.noise_env import NoiseEnv


def test_collector_samples_actions_with_each_policy_std(make_agent):
    agent = make_agent("SAPG", NoiseEnv(600))
    stds = torch.tensor([0.1, 1.0, 3.0])
    agent.model.log_std.data[:] = stds.log()[:, None]
    agent.collect()
    noise = (agent.rollout.actions - agent.rollout.means).unflatten(1, (3, 200))
    assert_close(noise.std((0, 2, 3)), stds, rtol=0.05, atol=0)


def test_collector_does_not_synchronize_with_host(make_agent):
    agent = make_agent("CPO")
    agent.collect()
    with NoHostReads() as monitor:
        agent.collector.collect(agent.step_envs)
    assert monitor.operations > 100


@pytest.mark.usefixtures("disable_tracing")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.1)])
def test_separate_critic_collector_matches_update_and_torch_layers(make_capo, precision, tolerance):
    agent = make_capo(precision=precision, learning_rate=0)
    for _ in range(2):  # The second iteration has updated normalizers.
        assert train_iterations(agent)["info/kl"] < 1e-5

    agent.collect()
    model = agent.model
    inputs = model.running_mean_std(agent.rollout.observations)
    expected = capo_reference.run_mlp(model.critic_layers, inputs)[..., 0]
    assert_close(model.value_mean_std(agent.rollout.values), expected, atol=tolerance, rtol=0)
