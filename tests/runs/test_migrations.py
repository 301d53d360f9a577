"""A stored run keeps the physics and the learner settings that it was trained with."""

import shutil
from pathlib import Path

import pytest
import yaml

import ensemble_rl
from ensemble_rl.report.run_data import read_settings
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import config_overrides, run_train_command

FIXTURES = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    ("name", "measure", "expected"),
    [
        ("format_1", "return_mean", 23.576644),
        ("format_2", "reward_finger_speed_mean", -0.082839),
        ("format_2_hand", "return_mean", -7.481155),
    ],
)
def test_a_stored_run_scores_as_it_did_at_commit_806e151(name, measure, expected):
    settings = "task.env.episodeLength=12", "precision=fp32", "sim=mujoco"
    scores = ensemble_rl.evaluate(FIXTURES / f"{name}.pth", *settings, episodes=8)
    assert scores[measure] == pytest.approx(expected, rel=1e-3)


def test_a_stored_run_keeps_its_learner_settings():
    epo = resolve_run_spec([f"checkpoint={FIXTURES / 'format_2_hand.pth'}"]).agent_settings
    assert (epo.normalized_value_limit, epo.kl_from) == (None, "previous_pass")
    assert (epo.value_target_steps, epo.off_policy_mixed, epo.off_policy_clip) == (3, True, "mu")
    cpo = resolve_run_spec(
        [f"checkpoint={FIXTURES / 'format_2_hand.pth'}", "train=CPO"]
    ).agent_settings
    assert cpo.adversarial_reward_coef == 0.001  # The stored task's.


def test_a_stored_run_resumes_with_its_episodes_and_records_its_physics(capsys):
    Path("runs/a/nn").mkdir(parents=True)
    shutil.copy(FIXTURES / "format_2.pth", "runs/a/nn/last.pth")
    assert (
        run_train_command("experiment=a", "resume=True", "max_iterations=7", "sim_device=cpu") == 0
    )
    assert "Episodes restart" not in capsys.readouterr().err
    env = yaml.safe_load(Path("runs/a/config.yaml").read_text())["task"]["env"]
    assert (env["fingerDrive"]["armature"], env["contacts"]["cone"]) == (0.01, "pyramidal")


def test_the_command_overrides_a_migrated_setting():
    arguments = "task.env.fingerDrive.armature=0.002", *config_overrides(normalized_value_limit=4)
    spec = resolve_run_spec([f"checkpoint={FIXTURES / 'format_1.pth'}", *arguments])
    drive = spec.run_settings.task.env["fingerDrive"]
    assert (drive["armature"], drive["stiffness"]) == (0.002, 40)
    assert spec.agent_settings.normalized_value_limit == 4


@pytest.mark.parametrize(("env", "expected"), [({"maxContacts": 32}, 0.01), ({}, None)])
def test_the_report_reads_the_physics_of_an_earlier_run_on_mujoco_alone(env, expected):
    task = {"name": "MyKuka", "env": {"keypointRewScale": 200, **env}}
    Path("config.yaml").write_text(yaml.safe_dump({"task": task, "train": {"name": "CPO"}}))
    assert read_settings(Path("config.yaml")).get("task.env.fingerDrive.armature") == expected
