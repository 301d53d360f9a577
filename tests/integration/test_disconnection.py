"""Training with a closed pipe or a hung-up terminal."""

import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import ensemble_rl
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
from tests.support.tracked_env import TRACKED_RUN

ENDLESS_RUN = [*TRACKED_RUN, "experiment=a", *config_overrides(save_frequency=0)]


def assert_last_iteration_is_saved(run="a"):
    assert load_run_checkpoint(run)["epoch"] == read_logged_scalars(run)["info/epochs"][-1][1] >= 1


def wait_for_training(process, run="a"):
    wait_until(Path("runs", run, "nn/best.pth").exists, process)


def run_with_output(path, function, *arguments):
    """Call `function` in a new session, with stdout and stderr on the FIFO or terminal `path`."""
    os.setsid()
    descriptor = os.open(path, os.O_WRONLY)
    if os.isatty(descriptor):
        fcntl.ioctl(descriptor, termios.TIOCSCTTY)
    for standard_descriptor in (1, 2):
        os.dup2(descriptor, standard_descriptor)
    return function(*arguments)


def run_forked_sweep(*arguments):
    fork_context = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: fork_context
    return run_train_command("-m", *arguments, "seed=1,2")


def train_with_api(*arguments):
    with pytest.raises(KeyboardInterrupt):
        ensemble_rl.train(*arguments)
    return 130


def train_ignoring_hangup(*arguments):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    return run_train_command(*arguments)


def train_with_default_hangup(*arguments):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    return run_train_command(*arguments)


@pytest.mark.parametrize(
    ("train", "run"), [(run_train_command, "a"), (run_forked_sweep, "a/0"), (train_with_api, "a")]
)
def test_ctrl_c_saves_after_pipe_reader_exits(train, run):
    os.mkfifo("pipe")
    process = start_process(run_with_output, "pipe", train, *ENDLESS_RUN)
    with open("pipe", "rb"):
        wait_for_training(process, run)
    os.killpg(process.pid, signal.SIGINT)
    assert wait_for_exit(process, 60) == 130
    assert_last_iteration_is_saved(run)
    assert not Path("runs/a/1").exists()


def test_run_finishes_with_closed_pipe():
    os.mkfifo("pipe")
    arguments = [*ENDLESS_RUN, "max_iterations=2"]
    process = start_process(run_with_output, "pipe", run_train_command, *arguments)
    Path("pipe").open("rb").close()
    assert wait_for_exit(process, 60) == 0
    assert load_run_checkpoint("a")["epoch"] == 2


def test_buffered_output_to_closed_pipe_keeps_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, ROOT / "train.py", "--cfg", "sim=mujoco"]
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("train", [train_with_default_hangup, train_ignoring_hangup])
def test_terminal_hangup_saves_and_stops_unless_ignored(train):
    controller, terminal = os.openpty()
    process = start_process(run_with_output, os.ttyname(terminal), train, *ENDLESS_RUN)
    wait_for_training(process)
    os.close(terminal)
    os.close(controller)
    if train is train_ignoring_hangup:
        (log_path,) = Path("runs/a/summaries").iterdir()
        expected_size = log_path.stat().st_size + 20_000  # Several more iterations.
        wait_until(lambda: log_path.stat().st_size > expected_size, process)
        process.terminate()
    assert wait_for_exit(process, 60) == 130
    assert_last_iteration_is_saved()
