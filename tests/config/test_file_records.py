"""An edit of a YAML file reaches a stored run. A new built-in default does not."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import yaml

import ensemble_rl
from ensemble_rl.config import CONFIG_DIR, file_records, files
from ensemble_rl.errors import UserError
from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import ROOT, config_overrides

SMALL_RUN = ["num_envs=2", "max_iterations=1", "experiment=a", "sim=mujoco", "rl_device=cpu"]
USER_FILES = ["config_dir=mine", "task=Reacher", "train=Mine"]
RESUME = ["experiment=a", "resume=True"]
TASK_FILE = "mine/task/Reacher.yaml"
TRAIN_FILE = "mine/train/Mine.yaml"


def edit_file(path, previous_text, new_text):
    text = Path(path).read_text()
    assert previous_text in text
    Path(path).write_text(text.replace(previous_text, new_text))


@pytest.fixture
def user_run(monkeypatch):
    """Train on a user's files. The train file has the `name` of a built-in one."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    shutil.copytree(ROOT / "examples/reacher/cfg", "mine")
    Path("mine/train").mkdir()
    Path(TRAIN_FILE).write_text("defaults: [PPO, _self_]\nparams: {config: {tau: 0.9}}")
    ensemble_rl.train(*USER_FILES, *SMALL_RUN, "task.env.goalTolerance=0.2")


@pytest.fixture
def builtin_run(tmp_path, monkeypatch):
    """Train on a copy of cfg/."""
    monkeypatch.setattr(files, "CONFIG_DIR", shutil.copytree(CONFIG_DIR, tmp_path / "cfg"))
    small = ["train.params.network.mlp.units=[4]", *config_overrides(horizon_length=4)]
    ensemble_rl.train("task=Anymal", "train=PPO", *SMALL_RUN, *small)


def test_edits_of_user_files_reach_training_and_persist(user_run):
    edit_file(TASK_FILE, "effortCost: 0.01", "effortCost: 0.5")
    edit_file(TASK_FILE, "  gamma: 0.95\n", "  e_clip: 0.05\n")
    edit_file(TASK_FILE, "max_frames: 1_000_000", "max_frames: 7000")
    edit_file(TRAIN_FILE, "tau: 0.9", "tau: 0.8")

    def read_settings(*arguments):
        spec = resolve_run_spec(arguments)
        env = spec.run_settings.task.env
        agent = spec.agent_settings
        assert env["goalTolerance"] == 0.2  # The first command's.
        return env["effortCost"], agent.gamma, agent.e_clip, agent.max_frames, agent.tau

    edited = (0.5, 0.99, 0.05, 7000, 0.8)
    assert read_settings(*RESUME) == edited
    assert read_settings(*RESUME, *USER_FILES) == edited
    assert read_settings("checkpoint=runs/a") == edited
    assert read_settings("checkpoint=runs/a", "test=True", "config_dir=mine") == edited
    assert read_settings("checkpoint=runs/a", "test=True") == (0.01, 0.95, 0.2, 1_000_000, 0.9)
    assert read_settings(*RESUME, "task.env.effortCost=0.01")[0] == 0.01
    assert "task.env.effortCost=0.5" in resolve_run_spec(RESUME).format_summary()

    ensemble_rl.train(*RESUME, "max_iterations=2")
    assert "File edits" not in resolve_run_spec(RESUME).format_summary()
    Path("mine").rename("moved")
    ensemble_rl.train(*RESUME, "max_iterations=3")
    assert read_settings(*RESUME) == edited
    edit_file("moved/train/Mine.yaml", "tau: 0.8", "tau: 0.7")
    assert read_settings(*RESUME, "config_dir=moved")[-1] == 0.7


def test_edit_of_network_is_refused_by_name(user_run):
    edit_file(TASK_FILE, "published:", "published:\n  activation: tanh")
    for arguments in (RESUME, ["checkpoint=runs/a"]):
        with pytest.raises(UserError, match=r"network\.mlp\.activation is tanh"):
            resolve_run_spec(arguments)
        resolve_run_spec([*arguments, "train.params.network.mlp.activation=elu"])


def test_edit_of_builtin_file_applies_unless_it_is_a_changed_default(builtin_run, monkeypatch):
    edit_file("cfg/task/Anymal.yaml", "actionScale: 0.5", "actionScale: 0.25")
    edit_file("cfg/train/PPO.yaml", "tau: 0.95", "tau: 0.5")
    edit_file("cfg/config.yaml", "capture_video_len: 200", "capture_video_len: 9")

    def read_settings():
        spec = resolve_run_spec(RESUME)
        run = spec.run_settings
        return run.task.env["actionScale"], spec.agent_settings.tau, run.capture_video_len

    assert read_settings() == (0.25, 0.5, 9)
    changes = [("task.env.actionScale", 0.5, 0.4), ("task.env.actionScale", 0.4, 0.25)]
    monkeypatch.setattr(file_records, "CHANGED_DEFAULTS", file_records.CHANGED_DEFAULTS + changes)
    assert read_settings() == (0.5, 0.5, 9)
    ensemble_rl.train(*RESUME, "max_iterations=2")
    assert read_settings() == (0.5, 0.5, 9)


def test_resume_and_checkpoint_can_come_from_a_file(builtin_run):
    edit_file("cfg/config.yaml", 'checkpoint: ""', "checkpoint: runs/a")
    assert resolve_run_spec([]).checkpoint_path == Path("runs/a/nn/best.pth")
    Path("mine/train").mkdir(parents=True)
    Path("mine/train/Mine.yaml").write_text("defaults: [PPO, /resuming@_global_, _self_]")
    Path("mine/resuming.yaml").write_text("resume: True")
    arguments = ["config_dir=mine", "train=Mine", "experiment=a", "checkpoint=null"]
    assert resolve_run_spec(arguments).is_resumed


def test_builtin_defaults_match_recorded_digest():
    """If this fails, add each changed value to `CHANGED_DEFAULTS`, and then update the digest.

    Otherwise stored runs would take the new default for a user's edit.
    """
    values = {
        path.relative_to(CONFIG_DIR).as_posix(): yaml.safe_load(path.read_text())
        for path in CONFIG_DIR.rglob("*.yaml")
    }
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    assert digest[:12] == "6bfc4c596930"
