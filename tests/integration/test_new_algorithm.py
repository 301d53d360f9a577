"""Runs the example of docs/architecture.md, as the page prints it."""

import re
import runpy
from pathlib import Path

import pytest
from torch.testing import assert_close

import ensemble_rl
from ensemble_rl.agents import registry
from tests.support.commands import ROOT, config_overrides, load_run_checkpoint, read_logged_scalars

SMALL_RUN = [
    "task=Anymal",
    "sim=mujoco",
    "num_envs=8",
    "task.env.episodeLength=10",
    "train.params.network.mlp.units=[8]",
    *config_overrides(
        horizon_length=8, lr_schedule="constant", learning_rate=0.01, print_stats=False
    ),
]


@pytest.fixture
def documented_example():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", page, re.DOTALL))
    Path("my_cfg/train").mkdir(parents=True)
    Path("my_cfg/train/KLPenalty.yaml").write_text(blocks["yaml"])
    Path("example.py").write_text(blocks["python"])
    runpy.run_path("example.py")
    yield
    del registry.AGENT_CLASSES["kl_penalty"]


def train_example(experiment, kl_coef, **keys):
    settings = [*SMALL_RUN, *config_overrides(kl_coef=kl_coef)]
    return ensemble_rl.train(
        *settings, train="KLPenalty", config_dir="my_cfg", experiment=experiment, **keys
    )


def test_documented_algorithm_reduces_kl_resumes_and_evaluates(documented_example):
    ensemble_rl.train(*SMALL_RUN, train="PPO", experiment="ppo", max_iterations=2)
    train_example("zero", 0, max_iterations=1)
    train_example("zero", 0, max_iterations=2, resume=True)
    assert_close(
        load_run_checkpoint("zero")["model"], load_run_checkpoint("ppo")["model"], atol=0, rtol=0
    )

    run = train_example("penalized", 100, max_iterations=1)
    ((_, penalized_kl),) = read_logged_scalars("penalized")["losses/kl_penalty"]
    assert 0 < penalized_kl < 0.5 * read_logged_scalars("ppo")["info/kl"][0][1]
    assert ensemble_rl.evaluate(run, episodes=2)["episodes"] == 2


def test_register_agent_rejects_a_name_in_use():
    with pytest.raises(ValueError, match="CPOAgent"):
        registry.register_agent("cpo", registry.AGENT_CLASSES["ppo"])
