"""Starting, stopping and resuming a run on two ranks."""

import multiprocessing
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close

from tests.support.commands import (
    ROOT,
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.jobs import KUKA_RUN
from tests.support.rank_workers import start_two_ranks

TOY_RUN = [
    "task=Gymnasium",
    "task.id=tests.support.rank_workers:Failing-v0",
    "train=SAPG",
    "num_envs=6",
    "multi_gpu=True",
    "experiment=a",
    "max_frames=-1",
    "train.params.network.mlp.units=[8]",
    *config_overrides(horizon_length=4, mini_epochs=1),
]


def run_torchrun(*arguments):
    from torch.distributed import run

    run.main(arguments)


def read_output(rank):
    return Path(f"rank{rank}.txt").read_text()


@pytest.mark.parametrize(("rank", "stop_signal"), [(0, signal.SIGTERM), (1, signal.SIGUSR1)])
def test_signal_to_either_rank_saves_and_stops_both(rank, stop_signal):
    processes = start_two_ranks(run_train_command, *TOY_RUN)
    wait_until(Path("runs/a/nn/best.pth").exists, *processes)
    os.kill(processes[rank].pid, stop_signal)
    assert [wait_for_exit(process, 60) for process in processes] == [130, 130]
    assert load_run_checkpoint("a")["frame"] == read_logged_scalars("a")["info/epochs"][-1][0] > 0
    assert len(list(Path("runs/a/summaries").iterdir())) == 1
    assert "Policies" not in read_output(1)


@pytest.mark.parametrize(("rank", "others_hang"), [(0, False), (1, False), (1, True)])
def test_exception_on_either_rank_stops_both(rank, others_hang):
    failure = [f"+task.env.failing_rank={rank}", f"+task.env.others_hang={others_hang}"]
    processes = start_two_ranks(run_train_command, *TOY_RUN, *failure)
    wait_until(Path("runs/a/nn/last.pth").exists, *processes)
    assert [wait_for_exit(process, 60) for process in processes] == [1, 1]
    assert "injected failure" in read_output(rank)
    assert "Another rank of this run has failed" in read_output(1 - rank)
    assert "Traceback" not in read_output(1 - rank)


def test_killed_rank_stops_other_rank():
    processes = start_two_ranks(run_train_command, *TOY_RUN)
    wait_until(Path("runs/a/nn/best.pth").exists, *processes)
    processes[0].kill()
    assert wait_for_exit(processes[1], 60) == 1


def test_ranks_share_curriculum_and_resume_exactly_or_on_one_rank():
    arguments = [*KUKA_RUN, "train=CPO", "multi_gpu=True", "resume=True"]
    for experiment, iterations in (("uninterrupted", 6), ("resumed", 3), ("resumed", 6)):
        processes = start_two_ranks(
            run_train_command,
            *arguments,
            f"experiment={experiment}",
            f"max_iterations={iterations}",
        )
        assert [wait_for_exit(process) for process in processes] == [0, 0], read_output(0)
    uninterrupted = load_run_checkpoint("uninterrupted")
    resumed = load_run_checkpoint("resumed")
    assert_close(resumed["model"], uninterrupted["model"], atol=0, rtol=0)
    first, second = (each["simulation"] for each in uninterrupted["environments"])
    assert first["tolerance_curriculum.stage"] == second["tolerance_curriculum.stage"] > 0
    assert first["tolerance_curriculum.tolerance"] == second["tolerance_curriculum.tolerance"]
    assert (first["sim.qpos"] != second["sim.qpos"]).any(1).all()

    assert run_train_command("experiment=resumed", "resume=True", "max_iterations=7") == 0
    assert load_run_checkpoint("resumed")["frame"] == uninterrupted["frame"] + 12 * 8


def test_documented_torchrun_command_creates_one_run_and_saves_on_sigusr1():
    (documented_options,) = re.findall(
        r"^    torchrun (.*?) train.py", (ROOT / "docs/long-runs.md").read_text(), re.M | re.S
    )
    options = documented_options.replace("\\", "").replace("=gpu", "=2").split()
    arguments = [*KUKA_RUN, "multi_gpu=True", "seed=-1", *config_overrides(save_frequency=0)]
    process = start_process(run_torchrun, *options, str(ROOT / "train.py"), *arguments)
    wait_until(lambda: any(Path("runs").glob("*/nn/best.pth")), process)
    os.kill(process.pid, signal.SIGUSR1)
    assert wait_for_exit(process) == 1, Path("output.txt").read_text()
    (run,) = Path("runs").iterdir()
    checkpoint = load_run_checkpoint(run.name)
    assert checkpoint["epoch"] == read_logged_scalars(run.name)["info/epochs"][-1][1]
    first, second = (each["layout"] for each in checkpoint["environments"])
    assert first == second
    assert Path("output.txt").read_text().count("Ranks       2") == 1


def run_rank_in_child(*arguments):
    """Act as a torchrun that has no handler for SIGUSR1."""
    os.environ["TORCHELASTIC_RUN_ID"] = "test"
    child = multiprocessing.get_context("fork").Process(target=run_train_command, args=arguments)
    child.start()
    child.join()


def test_ranks_save_and_stop_if_torchrun_dies():
    launchers = start_two_ranks(run_rank_in_child, *TOY_RUN, *config_overrides(save_frequency=0))
    wait_until(Path("runs/a/nn/best.pth").exists, *launchers)
    ranks = [child for each in launchers for child in psutil.Process(each.pid).children()]
    try:
        os.kill(launchers[1].pid, signal.SIGUSR1)
        assert wait_for_exit(launchers[0], 60) == 0
    finally:
        for rank in ranks:
            with suppress(psutil.NoSuchProcess):
                rank.kill()
    assert load_run_checkpoint("a")["epoch"] == read_logged_scalars("a")["info/epochs"][-1][1]


def test_torchrun_without_multi_gpu_is_rejected(monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert run_train_command() == 2
    assert "Add multi_gpu=True" in capsys.readouterr().err
