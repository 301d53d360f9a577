"""`checkpoint=RUN` with another agent, ensemble size or initial standard deviation."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ensemble_rl
from ensemble_rl.runner.builder import build_agent
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import ROOT, config_overrides, load_run_checkpoint, run_train_command
from tests.support.noise_env import NoiseEnv
from tests.support.policy_checks import (
    assert_all_policies_equal,
    predict_policies,
    predict_policy,
    randomize_agent,
)

FIXTURES = ROOT / "tests/data"
INITIAL_LOG_STD = "train.params.network.initial_log_std"


@pytest.fixture
def start_from(close_at_teardown):
    """Return a function that builds the agent of `checkpoint=PATH` on environments of noise."""

    def start(path, *arguments, **sizes):
        defaults = ["num_envs=12", "rl_device=cpu", "precision=fp32", "sim_device=cpu"]
        spec = resolve_run_spec([f"checkpoint={path}", *defaults, *arguments])
        agent = build_agent(spec, NoiseEnv(12, **sizes))
        close_at_teardown(agent)
        return agent

    return start


@pytest.mark.parametrize(
    ("source_name", "arguments", "expected_size"),
    [
        ("PPO", ["train=CPO"], 6),
        ("SAPG", ["num_policies=2"], 2),
        ("PBT", ["train=SAPG", "train.params.network.latent_size=3"], 6),
    ],
)
def test_build_agent_starts_ensemble_of_given_or_default_size(
    make_agent_from_arguments, start_from, source_name, arguments, expected_size
):
    # Another agent must inherit this setting, or the stored weights would not match its inputs.
    source = make_agent_from_arguments(source_name, NoiseEnv(12), normalize_input=False)
    randomize_agent(source).save("source")
    agent = start_from("source.pth", *arguments)
    latent_size = 3 if source_name == "PBT" else 32
    assert agent.model.latents.shape == (expected_size, latent_size)
    assert_all_policies_equal(agent, predict_policies(source)[source.leader])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format_*.pth")), ids=lambda path: path.stem)
def test_build_agent_starts_ensemble_from_earlier_formats(start_from, path):
    policy = ensemble_rl.load_policy(path)
    sizes = {"num_observations": policy.num_observations, "num_actions": policy.num_actions}
    agent = start_from(path, "train=SAPG", "num_policies=7", **sizes)
    expected = predict_policy(policy.network, policy.network_policy_id)
    assert_all_policies_equal(agent, expected, keys=("mean", "std"))


@pytest.mark.parametrize(("name", "log_std"), [("SAPG", 0.0), ("PBT", -1.5)])
def test_build_agent_applies_given_initial_log_std(
    make_agent_from_arguments, start_from, name, log_std
):
    source = randomize_agent(make_agent_from_arguments(name, NoiseEnv(12), "num_policies=3"))
    source.save("source")
    expected = predict_policies(source)
    for outputs in expected:
        outputs["std"].fill_(log_std).exp_()
    agent = start_from("source.pth", f"{INITIAL_LOG_STD}={log_std}")
    assert_close(predict_policies(agent), expected, atol=0, rtol=0)


def test_train_command_continues_gymnasium_ppo_as_cpo(capsys):
    task = ["task=Gymnasium", "task.id=Pendulum-v1", "num_envs=6", "max_iterations=1"]
    settings = config_overrides(horizon_length=16, mini_epochs=1, torch_compile=False)
    assert run_train_command(*task, "train=PPO", "experiment=ppo", *settings) == 0
    start = ["checkpoint=runs/ppo", "train=CPO", "experiment=cpo", *task[2:], *settings]
    assert run_train_command(*start, "train.params.network.mlp.units=[9]") == 2
    assert "mlp.units is [9], but the checkpoint's weights have [64, 64]" in capsys.readouterr().err
    assert not Path("runs/cpo").exists()

    assert (
        run_train_command(*start, *config_overrides(learning_rate=0, lr_schedule="constant")) == 0
    )
    assert len(load_run_checkpoint("cpo")["model"]["latents"]) == 6
    ppo, follower = ensemble_rl.load_policy("runs/ppo"), ensemble_rl.load_policy("runs/cpo", 0)
    # The second run has added one rollout to the observation statistics.
    follower.network.running_mean_std = ppo.network.running_mean_std
    observations = torch.randn(9, 3)
    assert_close(follower(observations), ppo(observations), atol=1e-6, rtol=0)
