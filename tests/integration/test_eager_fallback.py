"""A run continues if the compiler fails or hangs, or if a CUDA graph capture fails."""

import ctypes
import itertools
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.utils.cuda_graphs import CudaGraphs
from ensemble_rl.utils.processes import exit_if_signal_is_blocked, run_for_exit_status
from tests.support.commands import (
    SMALL_NETWORK,
    config_overrides,
    load_run_checkpoint,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.graph_replay import emulate_graphs

RUN = [
    "task=Anymal",
    "num_envs=6",
    *SMALL_NETWORK,
    *config_overrides(horizon_length=4, mini_epochs=2, print_stats=False),
]
AGENT_ARGUMENTS = {"CPO": ["train=CPO"], "CAPO": ["train=CAPO", "train.params.network.rnn.units=0"]}


def train_with_compiler(*arguments):
    # The fork server has imported torch, which has already read the CXX variable.
    torch._inductor.config.cpp.cxx = (str(Path("compiler").resolve()),)
    return run_train_command(*arguments)


def start_with_compiler(script, *arguments):
    """Start a run with an empty cache, whose C++ compiler is the shell `script`."""
    Path("compiler").write_text(f"#!/bin/sh\n{script}\n")
    Path("compiler").chmod(0o755)
    run_arguments = [*RUN, *arguments, *config_overrides(torch_compile=True), "experiment=compiled"]
    return start_process(
        train_with_compiler, *run_arguments, TORCHINDUCTOR_CACHE_DIR=Path("cache").resolve()
    )


def assert_weights_equal_eager_run(*arguments):
    assert (
        run_train_command(
            *RUN, *arguments, *config_overrides(torch_compile=False), "experiment=eager"
        )
        == 0
    )
    assert_close(
        load_run_checkpoint("compiled")["model"],
        load_run_checkpoint("eager")["model"],
        atol=0,
        rtol=0,
    )


def read_notes(text):
    return [line for line in text.splitlines() if line.startswith("note:")]


@pytest.mark.parametrize("agent", AGENT_ARGUMENTS)
def test_failing_compiler_falls_back_to_eager_with_one_note(agent):
    arguments = [*AGENT_ARGUMENTS[agent], "max_iterations=2"]
    assert wait_for_exit(start_with_compiler("exit 1", *arguments)) == 0
    output = Path("output.txt").read_text()
    (note,) = read_notes(output)
    assert "compilation" in note and note.endswith("continuing eagerly.")
    assert "Traceback" not in output
    assert_weights_equal_eager_run(*arguments)


@pytest.mark.parametrize("agent", AGENT_ARGUMENTS)
def test_signal_cancels_compiler_and_saves_iteration(agent):
    script = "echo $$ > pid.partial; mv pid.partial pid; exec sleep 600"
    process = start_with_compiler(script, *AGENT_ARGUMENTS[agent])
    wait_until(Path("pid").exists, process)
    compiler = psutil.Process(int(Path("pid").read_text()))
    os.kill(process.pid, signal.SIGTERM)
    assert wait_for_exit(process, 60) == 130
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE
    assert load_run_checkpoint("compiled")["epoch"] == 1


def block_in_native_code():
    def block():
        with exit_if_signal_is_blocked():
            # system() resumes its wait after a signal, as a compiler's own loop would.
            ctypes.CDLL(None).system(b"touch started; until [ -e done ]; do sleep 0.1; done")

    return run_for_exit_status(block)


def test_signal_exits_while_native_code_blocks_handler():
    process = start_process(block_in_native_code)
    deadline = time.monotonic() + 60
    try:
        wait_until(Path("started").exists, process)
        os.kill(process.pid, signal.SIGTERM)
        # `join` would block, because the shell has inherited the pipe that it waits on.
        wait_until(lambda: not process.is_alive() or time.monotonic() > deadline)
        assert process.exitcode == 130
    finally:
        Path("done").touch()


@pytest.mark.xdist_group("warp")
@pytest.mark.parametrize("failing_capture", [1, 5])
def test_failed_graph_capture_leaves_training_unchanged(failing_capture, monkeypatch, capsys):
    """The task's three stages are captured first, and then the rollout's five predictions."""
    run_arguments = [*RUN, "train=CPO", "sim=warp", "max_iterations=4"]
    run_arguments += config_overrides(cuda_graphs=False)
    assert run_train_command(*run_arguments, "task.env.cudaGraphs=False", "experiment=eager") == 0
    emulate_graphs(monkeypatch)
    capture = CudaGraphs._capture
    capture_indices = itertools.count()

    def capture_or_fail(self, function):
        if next(capture_indices) != failing_capture:
            return capture(self, function)
        raise RuntimeError("operation failed during capture\nsecond line")

    monkeypatch.setattr(CudaGraphs, "_capture", capture_or_fail)
    assert run_train_command(*run_arguments, "experiment=captured") == 0
    (note,) = read_notes(capsys.readouterr().err)
    assert "operation failed during capture" in note and "second line" not in note
    assert_close(
        load_run_checkpoint("captured")["model"],
        load_run_checkpoint("eager")["model"],
        atol=0,
        rtol=0,
    )
