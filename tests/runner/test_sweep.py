"""Matching the runs of a resumed sweep to its stored runs."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from ensemble_rl.config.compose import expand_sweep
from ensemble_rl.runner.sweep import plan_sweep
from ensemble_rl.runner.sweep_devices import add_device_arguments
from ensemble_rl.utils.processes import run_for_exit_status
from tests.support.commands import CONFIG_PREFIX, load_run_checkpoint, run_train_command
from tests.support.tracked_env import TRACKED_RUN, read_files

RATE = f"{CONFIG_PREFIX}learning_rate"
SWEEP = [*TRACKED_RUN, "experiment=s", "resume=True", "max_iterations=1"]


def run_sweep(*arguments):
    """Run the jobs in this process, which is faster than one interpreter for each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ensemble_rl.cli.commands.run_in_subprocess", run_for_exit_status)
        return run_train_command("-m", *arguments)


def plan_directories(*arguments):
    """Return each job's directory, with the prefix `new ` if it does not resume."""
    return [
        "new " * ("resume=False" in job.arguments) + job.arguments[-1].partition("=")[2]
        for job in plan_sweep(list(expand_sweep(arguments)))
    ]


def read_rates_and_iterations():
    checkpoints = [
        load_run_checkpoint(f"s/{path.name}") for path in sorted(Path("runs/s").iterdir())
    ]
    return [
        (each["config"]["train"]["params"]["config"]["learning_rate"], each["epoch"])
        for each in checkpoints
    ]


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert run_sweep(*SWEEP, f"{RATE}=0,1e-3") == 0
    return directory


@pytest.fixture
def stored_sweep(sweep_directory):
    """Provide runs/s/0 and runs/s/1, with the learning rates 0 and 1e-3."""
    shutil.copytree(sweep_directory / "runs", "runs")


def test_extended_sweep_keeps_stored_runs_and_continues_them_to_raised_limit(stored_sweep, capsys):
    before = read_files()
    assert run_sweep(*SWEEP, f"{RATE}=1e-2,0,0.001") == 0
    assert before.items() < read_files().items()
    assert read_rates_and_iterations() == [(0, 1), (1e-3, 1), (1e-2, 1)]
    assert [line for line in capsys.readouterr().out.splitlines() if line.startswith("Job")] == [
        f"Job 1 of 3: {RATE}=0.01 experiment=s/2",
        f"Job 2 of 3: {RATE}=0 experiment=s/0",
        f"Job 3 of 3: {RATE}=0.001 experiment=s/1",
    ]

    assert run_sweep("experiment=s", "resume=True", f"{RATE}=1e-3,0.5", "max_iterations=2") == 0
    assert read_rates_and_iterations() == [(0, 1), (1e-3, 2), (1e-2, 1), (0.5, 2)]
    assert load_run_checkpoint("s/3")["config"]["task"]["id"].endswith("Tracked-v0")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([f"{RATE}=0.0010,0.0", "max_frames=2e7", "wandb_group=g"], ["s/1", "s/0"]),
        (["seed=1,42", f"{RATE}=1e-3,0"], ["new s/2", "new s/3", "s/1", "s/0"]),
        ([f"{RATE}=1e-3,0", "resume=1", f"{CONFIG_PREFIX}max_epochs=5"], ["s/1", "s/0"]),
        ([f"{RATE}=0,0"], ["s/0", "new s/2"]),
        ([f"{RATE}=0", f"{CONFIG_PREFIX}gamma=0.5"], ["new s/2"]),
        ([f"{RATE}=0", "train=CPO,SAPG"], ["new s/2", "s/0"]),
        ([f"{RATE}=0", "max_iterations=2,1"], ["new s/2", "s/0"]),
        ([f"{RATE}=0", "checkpoint=runs/s/1"], ["new s/2"]),
        ([f"{RATE}=0", "seed=-1"], ["new s/2"]),
        (["seed=42,1"], ["new s/2", "new s/3"]),  # The default learning rate has no stored run.
    ],
)
def test_plan_matches_runs_by_settings(arguments, expected, stored_sweep):
    assert plan_directories(*SWEEP, *arguments) == expected


def test_plan_uses_checkpoint_of_run_that_earlier_version_relabeled(stored_sweep):
    config_path = Path("runs/s/0/config.yaml")
    config = yaml.safe_load(config_path.read_text())
    config["train"]["params"]["config"]["learning_rate"] = 0.01
    config_path.write_text(yaml.safe_dump(config))
    with Path("runs/s/0/history.jsonl").open("a") as file:
        print(json.dumps({"frame": 8, "command": f"ensemble-rl train {RATE}=0.01"}), file=file)
    assert plan_directories(*SWEEP, f"{RATE}=1e-2,0") == ["new s/2", "s/0"]


def test_plan_prefers_run_with_same_limit_whichever_device_trained_it(stored_sweep):
    shutil.copytree("runs/s/0", "runs/s/2")
    checkpoint = load_run_checkpoint("s/2")
    checkpoint["config"].update(max_iterations=7, rl_device="cuda:1")
    torch.save(checkpoint, "runs/s/2/nn/last.pth")
    arguments = add_device_arguments([*SWEEP, f"{RATE}=0,1e-3", "max_iterations=7"], ["cpu"])
    assert plan_directories(*arguments) == ["s/2", "s/1"]


def test_plan_matches_random_seeds_in_interpolated_directory():
    arguments = [*SWEEP, "experiment=envs${num_envs}", "seed=-1"]
    assert run_sweep(*arguments, "num_envs=3") == 0
    assert Path("runs/envs3/0").is_dir()
    expected = ["new envs${num_envs}/1", "envs${num_envs}/0"]
    assert plan_directories(*arguments, "num_envs=2,3") == expected


def test_plan_does_not_match_run_of_edited_file():
    train_file = Path("cfg/train/Mine.yaml")
    train_file.parent.mkdir(parents=True)
    train_file.write_text("defaults: [SAPG, _self_]\nname: Mine\nparams: {config: {gamma: 0.5}}")
    arguments = [*SWEEP, "config_dir=cfg", "train=Mine"]
    assert run_sweep(*arguments) == 0
    assert plan_directories(*arguments) == ["s/0"]
    train_file.write_text(train_file.read_text().replace("0.5", "0.6"))
    assert plan_directories(*arguments) == ["new s/1"]


def test_sweep_without_resume_refuses_stored_runs(stored_sweep, capsys):
    before = read_files()
    assert run_sweep(*SWEEP, "resume=False", f"{RATE}=1e-2,0") == 2
    assert "runs/s/0 already exists" in capsys.readouterr().err
    assert read_files() == before
