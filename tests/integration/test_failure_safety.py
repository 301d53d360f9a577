"""Signals, concurrent processes, full disks and invalid checkpoints."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch

from ensemble_rl.errors import UserError
from ensemble_rl.runner.launch import prepare_run
from tests.support.commands import (
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.jobs import KUKA_RUN

RUN = [*KUKA_RUN, "experiment=a", "resume=True"]
ENDLESS_RUN = [*RUN, *config_overrides(save_frequency=0)]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert run_train_command(*RUN, "max_iterations=1") == 0
    return directory


@pytest.fixture
def existing_run(trained_directory, tmp_path):
    """Provide runs/a after one iteration."""
    shutil.copytree(trained_directory / "runs", tmp_path / "runs")


def read_output():
    return Path("output.txt").read_text()


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_saves_last_iteration_and_exits(stop_signal):
    process = start_process(run_train_command, *ENDLESS_RUN)
    wait_until(Path("runs/a/nn/best.pth").exists, process)
    os.kill(process.pid, stop_signal)
    assert wait_for_exit(process, 60) == 130
    assert "Traceback" not in read_output()
    assert load_run_checkpoint("a")["epoch"] == read_logged_scalars("a")["info/epochs"][-1][1] >= 1


def test_checkpoints_are_saved_by_time_and_second_process_is_rejected(capsys):
    process = start_process(run_train_command, *ENDLESS_RUN, *config_overrides(save_minutes=0.005))
    try:
        wait_until(
            lambda: Path("runs/a/nn/last.pth").exists() and load_run_checkpoint("a")["epoch"],
            process,
        )
        assert run_train_command(*ENDLESS_RUN) == 2
        assert "Another process is training runs/a" in capsys.readouterr().err
        assert process.is_alive()
    finally:
        process.kill()


def test_stale_resume_does_not_rewind_run(existing_run):
    execute_stale_run = prepare_run([*RUN, "max_iterations=9"])
    assert run_train_command(*RUN, "max_iterations=3") == 0
    with pytest.raises(UserError, match="has just trained"):
        execute_stale_run()
    assert len(read_logged_scalars("a")["info/epochs"]) == 3


def test_full_disk_keeps_previous_checkpoint_and_reports_error(existing_run, capsys):
    Path("runs/a/nn/last.pth.partial").symlink_to("/dev/full")
    assert run_train_command(*RUN, "max_iterations=3") == 1
    assert "Cannot write runs/a/nn/last.pth: No space left on device" in capsys.readouterr().err
    assert load_run_checkpoint("a")["epoch"] == 1
    assert run_train_command(*RUN, "max_iterations=3") == 0
    assert [count for _, count in read_logged_scalars("a")["info/epochs"]] == [1, 2, 3]


def train_with_file_size_limit(max_bytes, *arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    return run_train_command(*arguments)


def test_log_size_limit_stops_run_without_hanging(existing_run):
    no_best_checkpoint = config_overrides(save_best_after=10**6)
    process = start_process(
        train_with_file_size_limit, 9000, *ENDLESS_RUN, "max_iterations=-1", *no_best_checkpoint
    )
    assert wait_for_exit(process, 60) == 1
    assert "Cannot write" in read_output() and "tfevents" in read_output()
    assert "Traceback" not in read_output()
    assert run_train_command(*RUN, "max_iterations=2") == 0
    assert [count for _, count in read_logged_scalars("a")["info/epochs"]] == [1, 2]


class PickledCall:
    """Creates a file if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


CORRUPTIONS = {
    "is truncated": lambda path: path.write_bytes(path.read_bytes()[:-900]),
    "truncated, or is not": lambda path: path.write_text(""),
    "is not an ensemble-rl checkpoint": lambda path: torch.save({"model": {}, "epoch": 3}, path),
    "holds pickled objects": lambda path: torch.save(
        {**load_run_checkpoint("a"), "note": PickledCall()}, path
    ),
    "has checkpoint format 99": lambda path: torch.save({"format_version": 99}, path),
}


@pytest.mark.parametrize("expected_error", CORRUPTIONS)
def test_invalid_checkpoint_is_reported_and_no_file_changes(expected_error, existing_run, capsys):
    CORRUPTIONS[expected_error](Path("runs/a/nn/last.pth"))
    before = read_all_files()
    for arguments in ([*RUN, "max_iterations=2"], ["checkpoint=runs/a/nn/last.pth"]):
        assert run_train_command(*arguments) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert expected_error in line and "runs/a/nn/last.pth" in line
    assert read_all_files() == before


def test_resume_rejects_settings_of_another_run(existing_run, capsys):
    before = read_all_files()
    for override, expected_error in (
        ("task=AllegroKukaThrow", "a run with task=AllegroKukaRegrasping"),
        ("train=SAPG", "a run with train=CPO"),
        ("seed=1", "a run with seed=42"),
        ("num_policies=3", "a run with num_policies=6"),
        ("train.params.network.mlp.units=[9]", "mlp.units is [9], but the checkpoint"),
    ):
        assert run_train_command("experiment=a", "resume=True", override) == 2
        assert expected_error in capsys.readouterr().err
    assert run_train_command("checkpoint=runs/a", "task=Anymal", "sim=mujoco", "num_envs=6") == 2
    assert "is from AllegroKukaRegrasping, not Anymal" in capsys.readouterr().err
    assert read_all_files() == before
    Path("runs/a/nn/last.pth").unlink()
    assert run_train_command(*RUN) == 2
    assert "has no nn/last.pth" in capsys.readouterr().err


@pytest.mark.xdist_group("warp")
@pytest.mark.parametrize("key", ["maxContacts", "maxConstraints"])
def test_warp_overflows_are_counted_with_one_warning(key, capfd):
    arguments = [
        "task=Anymal",
        "train=PPO",
        "sim=warp",
        "sim_device=cpu",
        "num_envs=2",
        "experiment=a",
    ]
    sizes = ["train.params.network.mlp.units=[8]", "max_iterations=4"]
    assert (
        run_train_command(*arguments, *sizes, f"task.env.{key}={1 if key == 'maxContacts' else 4}")
        == 0
    )
    captured = capfd.readouterr()
    errors = captured.err.replace("Warp CUDA warning:", "")  # Warp's, when it first starts.
    assert errors.count(f"Raise task.env.{key}") == errors.count("warning:") == 1
    assert "overflow" not in captured.out
    assert [count for _, count in read_logged_scalars("a")["faults/overflows"]][-2:] == [2, 2]
