"""Runs the command in this process or in a new one, and reads the files of its runs."""

import gc
import multiprocessing
import os
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from ensemble_rl.cli import main

ROOT = Path(__file__).parents[2]
CONFIG_PREFIX = "train.params.config."
SMALL_NETWORK = ["train.params.network.rnn.units=8", "train.params.network.mlp.units=[8]"]

# Imports are most of a small run's time, so processes are forked from one that has made them.
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    [
        "pytest",
        __name__,
        "ensemble_rl.runner.launch",
        "isaacgymenvs_tasks.tasks.allegro_kuka.base",
    ]
)


def config_overrides(**values):
    """Return arguments that set keys of train.params.config. `a__b` stands for `a.b`."""
    return [f"{CONFIG_PREFIX}{key.replace('__', '.')}={value}" for key, value in values.items()]


def run_train_command(*arguments):
    """Run `ensemble-rl train` in this process, and return its exit status."""
    return main(["train", *arguments])


def load_run_checkpoint(run, name="last"):
    """Read a checkpoint of the run in runs/, without migrating it."""
    return torch.load(f"runs/{run}/nn/{name}.pth", weights_only=True)


def read_logged_scalars(run):
    """Return each tag's (step, value) pairs, including any that TensorBoard would purge."""
    curves = defaultdict(list)
    for path in sorted(Path("runs", run, "summaries").iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                curves[value.tag].append((event.step, value.simple_value))
    return curves


def start_process(function, *arguments, output="output.txt", **environment):
    """Call `function(*arguments)` in a new process, whose exit status is the return value."""
    process = FORK_SERVER.Process(
        target=_run_child, args=(os.getcwd(), output, environment, function, arguments)
    )
    process.start()
    return process


def wait_for_exit(process, timeout=240):
    """Return the exit status, or kill the process and return None after `timeout` seconds."""
    process.join(timeout)
    status = process.exitcode
    process.kill()
    return status


def wait_until(condition, *processes):
    """Poll until `condition()` is true. Fail if one of `processes` exits first."""
    while not condition():
        assert all(process.is_alive() for process in processes)
        time.sleep(0.02)


def _run_child(directory, output, environment, function, arguments):
    gc.freeze()  # A collection would scan, and so copy, all the objects of the fork server.
    os.chdir(directory)
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    torch.set_num_threads = lambda count: None  # rl-games would raise the thread count again.
    # A background job of a shell starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(output, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.exit(function(*arguments) or 0)  # On Python 3.8, None would give the status 1.
