"""The example task, used as a user's own package."""

import codecs
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ensemble_rl
from tests.support.commands import ROOT, config_overrides, read_logged_scalars, run_train_command
from tests.support.jobs import AGENT_ARGUMENTS
from tests.support.training_checks import assert_trained

EXAMPLE_TASK = ["--config-dir", "my robots (v2)/cfg", "task=Reacher", "sim=mujoco"]


@pytest.fixture(autouse=True)
def user_package(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/reacher/cfg", tmp_path / "my robots (v2)/cfg")
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.parametrize("agent", AGENT_ARGUMENTS)
def test_example_task_trains_with_every_agent(agent):
    sizes = ["num_envs=64", "max_iterations=2", "task.env.episodeLength=20"]
    settings = config_overrides(mini_epochs=1, torch_compile=False)
    assert (
        run_train_command(*EXAMPLE_TASK, f"train={agent}", "experiment=a", *sizes, *settings) == 0
    )
    curves = read_logged_scalars("a")
    term_sum = sum(curves[f"task/reward_{name}"][-1][1] for name in ("distance", "effort"))
    assert curves["rewards/step"][-1][1] == pytest.approx(term_sum, rel=1e-4)
    # A minibatch has the samples of 16 environments. CPO's relabeling doubles the batch.
    assert_trained("a", 2 * (8 if agent == "CPO" else 4))


def test_python_api_learns_example_task_and_run_works_without_its_yaml():
    run = ensemble_rl.train(
        "train.params.config.learning_rate=3e-3",
        config_dir="my robots (v2)/cfg",
        task="Reacher",
        train="SAPG",
        sim="mujoco",
        num_envs=384,
        max_iterations=140,  # Seeds 1 to 5 then reach 0.71 to 0.83.
    )
    shutil.rmtree("my robots (v2)")
    scores = ensemble_rl.evaluate(run, episodes=100, sim="mujoco")
    assert scores["metric"] == "reached" and scores["reached_mean"] > 0.4  # 0.02 by chance
    assert ensemble_rl.evaluate(run, "task.env.goalTolerance=9", episodes=4)["reached_mean"] == 1
    assert ensemble_rl.load_policy(run)(np.zeros((3, 8))).shape == (3, 2)
    assert ensemble_rl.train(experiment=run.name, resume=True, max_iterations=141) == run
    starts = [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
    assert [start["frame"] for start in starts] == [0, 140 * 384 * 16]
    assert "'config_dir=my robots (v2)/cfg' task=Reacher" in starts[0]["command"]


@pytest.mark.xdist_group("warp")
def test_example_task_scores_equally_on_both_simulators():
    assert (
        run_train_command(
            *EXAMPLE_TASK, "train=PPO", "num_envs=16", "max_iterations=1", "experiment=a"
        )
        == 0
    )
    mujoco_scores = ensemble_rl.evaluate("runs/a", episodes=4, sim="mujoco")
    warp_scores = ensemble_rl.evaluate("runs/a", episodes=4, sim="warp", sim_device="cpu")
    assert warp_scores["sim"] == "warp"
    assert warp_scores["return_mean"] == pytest.approx(mujoco_scores["return_mean"], rel=1e-3)


def test_task_file_with_bom_and_crlf_is_read_and_errors_are_reported(capsys):
    path = Path("my robots (v2)/cfg/task/Reacher.yaml")
    text = path.read_text()
    assert run_train_command(*EXAMPLE_TASK, "--cfg") == 0
    expected_config = capsys.readouterr().out
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert run_train_command(*EXAMPLE_TASK, "--cfg") == 0
    assert capsys.readouterr().out == expected_config

    for invalid_text, expected_error in (
        (text.replace("goalTolerance", "goalTolerence"), "Did you mean goalTolerance?"),
        (text.replace("reacher.task", "reacher.tsk"), "cannot import"),
        (text.replace("  substeps: 2\n", ""), "task.env.substeps"),
        (text + "\t[", "not valid UTF-8 YAML"),
    ):
        path.write_text(invalid_text)
        assert run_train_command(*EXAMPLE_TASK) == 2
        assert expected_error in capsys.readouterr().err
    path.rename(path.with_name("Anymal.yaml"))
    assert run_train_command(*EXAMPLE_TASK) == 2
    assert "the name of a built-in file" in capsys.readouterr().err
    assert not Path("runs").exists()
