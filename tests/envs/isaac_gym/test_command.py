"""The train and eval commands on the Isaac Gym stand-in."""

import signal
from pathlib import Path

import pytest
import torch
import yaml
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ensemble_rl.runner.run_spec import resolve_run_spec
from tests.support.commands import (
    ROOT,
    SMALL_NETWORK,
    load_run_checkpoint,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.isaac_gym import (
    SMALL_RUN,
    STAND_IN_DIRECTORY,
    copy_stand_in,
    run_main_with_fork,
    run_python,
)

CHECKPOINT = ROOT / "tests/data/format_1.pth"


def test_train_saves_and_restores_success_tolerance(stand_in, capsys):
    result = run_python(
        ROOT / "train.py",
        "task=AllegroKukaReorientation",
        "train=CPO",
        "num_envs=12",
        *SMALL_NETWORK,
        "max_iterations=3",
        "experiment=a",
        "task.env.toleranceCurriculumInterval=20",
    )
    assert result.returncode == 0, result.stdout
    assert "Simulator   isaacgym" in result.stdout
    assert "Warning" not in result.stdout
    tolerance = pytest.approx(0.075 * 0.9**2)  # 49 steps contain two curriculum intervals.
    expected_state = {"success_tolerance": tolerance, "curriculum_stage": 2}
    assert load_run_checkpoint("a")["env_state"] == expected_state
    events = EventAccumulator("runs/a/summaries").Reload()
    assert [event.value for event in events.Scalars("task/curriculum_stage")] == [0, 1, 2]
    assert events.Scalars("task/success_tolerance")[-1].value == tolerance
    assert yaml.safe_load(Path("runs/a/config.yaml").read_text())["sim"] == "isaacgym"

    from_checkpoint = ["checkpoint=runs/a/nn/last.pth", "num_envs=12"]
    assert run_train_command(*from_checkpoint, "max_iterations=1", "experiment=b") == 0
    assert load_run_checkpoint("b")["env_state"] == expected_state

    stand_in.has_simulator = False
    capsys.readouterr()
    assert (
        run_train_command(*from_checkpoint, "test=True", "train.params.config.player.games_num=60")
        == 0
    )
    output = "".join(capsys.readouterr())
    assert "success_tolerance 0.06075" in " ".join(output.split())
    assert "Loaded" not in output


@pytest.mark.usefixtures("stand_in")
def test_cpo_learns_stand_in_task():
    overrides = ["num_envs=240", "max_iterations=40", "train.params.network.mlp.units=[32]"]
    assert run_train_command("task=Humanoid", "train=CPO", "experiment=a", *overrides) == 0
    events = EventAccumulator("runs/a/summaries").Reload()
    returns = events.Scalars("rewards/step")
    lengths = events.Scalars("episode_lengths/step")
    # The reward per step is about 0.2 for random actions, and 1 for optimal actions.
    assert events.Scalars("info/reward_per_step")[0].value < 0.35
    assert returns[-1].value / lengths[-1].value > 0.6


@pytest.mark.usefixtures("stand_in")
def test_checkpoint_keeps_subtask_and_transfers_to_mujoco():
    overrides = ["task=AllegroKukaLSTM", "task/env=throw", "task.env.episodeLength=9"]
    assert run_train_command(*SMALL_RUN, *overrides, "max_iterations=1", "experiment=a") == 0
    assert resolve_run_spec(["checkpoint=runs/a"]).config.task.env.subtask == "throw"
    regrasping_spec = resolve_run_spec(["checkpoint=runs/a", "task/env=regrasping"])
    assert regrasping_spec.config.task.env.episodeLength == 300
    assert regrasping_spec.env_state is None

    checkpoint = load_run_checkpoint("a")
    checkpoint["config"]["task"]["name"] = "AllegroKukaThrow"
    torch.save(checkpoint, "throw.pth")
    mujoco_settings = resolve_run_spec(["checkpoint=throw.pth", "sim=mujoco"]).run_settings.task.env
    assert mujoco_settings["episodeLength"] == 9
    assert mujoco_settings["substeps"] == 2
    assert "subtask" not in mujoco_settings


def test_sweep_uses_one_process_per_run_and_forwards_sigterm():
    overrides = ["max_iterations=1,-1,1", "experiment=s", "train.params.config.save_frequency=0"]
    process = start_process(run_main_with_fork, "train", "-m", *SMALL_RUN, *overrides)
    wait_until(Path("runs/s/1/nn/best.pth").exists, process)
    process.terminate()
    assert wait_for_exit(process, 60) == 128 + signal.SIGINT, Path("output.txt").read_text()
    assert load_run_checkpoint("s/0")["epoch"] == 1
    assert load_run_checkpoint("s/1")["epoch"] >= 1
    assert not Path("runs/s/2").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", f"checkpoint={CHECKPOINT}"],
        ["train", "-m", "seed=1,2"],
        ["eval", str(CHECKPOINT)],
    ],
    ids=["checkpoint", "sweep", "eval"],
)
def test_command_imports_isaacgym_before_torch(arguments):
    package_directory = copy_stand_in()
    # The appended line runs only if the module's import-order check passes.
    with (package_directory / "isaacgym/__init__.py").open("a") as file:
        file.write("sys.exit(42)\n")
    result = run_python("-m", "ensemble_rl", *arguments, package_directory=package_directory)
    assert result.returncode == 42, result.stdout


def test_train_explains_torch_imported_before_isaacgym(monkeypatch, capsys):
    monkeypatch.syspath_prepend(STAND_IN_DIRECTORY)
    assert run_train_command() == 2
    errors = capsys.readouterr().err
    assert "PyTorch was imported before isaacgym" in errors
    assert "above every import" in errors


def test_train_explains_duplicate_resolver(stand_in, capsys):
    OmegaConf.register_new_resolver("if", max)  # The stand_in fixture removes it.
    assert run_train_command("--cfg") == 2
    errors = capsys.readouterr().err
    assert "resolver 'if' is already registered" in errors
    assert "Rename your own" in errors


@pytest.mark.usefixtures("stand_in")
def test_stand_in_rejects_second_simulator():
    assert run_train_command(*SMALL_RUN, "max_iterations=1") == 0
    with pytest.raises(RuntimeError, match="one simulator per process"):
        run_train_command(*SMALL_RUN, "max_iterations=1")


def test_auto_sim_ignores_unpacked_isaacgym_archive(monkeypatch):
    Path("isaacgym/python").mkdir(parents=True)
    monkeypatch.syspath_prepend(Path.cwd())
    assert resolve_run_spec(["sim_device=cpu"]).hardware.sim == "mujoco"
