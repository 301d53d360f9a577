"""`--devices`: the assignment of GPUs and threads, and concurrent sweeps on the CPU."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from ensemble_rl.errors import UserError
from ensemble_rl.runner.run_spec import resolve_run_spec
from ensemble_rl.runner.sweep_devices import add_device_arguments, create_workers, parse_devices
from tests.support.commands import (
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.tracked_env import TRACKED_RUN, TRACKED_TASK


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))


def run_forked_sweep(*arguments):
    """Fork the jobs, so that they do not import torch again. Call it through `start_process`."""
    fork_context = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: fork_context
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    os.setsid()
    return run_train_command("-m", "--devices", "cpu,cpu", *TRACKED_RUN, *arguments)


@pytest.mark.parametrize(
    ("visible_devices", "text", "expected"),
    [
        (None, "all", ["0", "1", "2"]),
        (None, "cuda:2, cuda,cuda:2", ["2", "0", "2"]),
        ("7,4, 5", "all,all", ["7", "4", "5", "7", "4", "5"]),
        ("GPU-a,GPU-b,MIG-c", "cuda:2,cuda:1", ["MIG-c", "GPU-b"]),
        ("7,4,5", "cpu,cpu", ["", ""]),
    ],
)
def test_workers_see_only_their_own_gpu(visible_devices, text, expected, three_gpus, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    workers = create_workers(parse_devices(text), job_count=10)
    assert [worker.environment["CUDA_VISIBLE_DEVICES"] for worker in workers] == expected


@pytest.mark.parametrize(
    ("device_count", "job_count", "user_value", "expected"),
    [
        (3, 9, "", ("2", "5")),
        (8, 2, "", ("4", "8")),
        (20, 20, "", ("1", "1")),
        (2, 2, "3", ("3", "8")),
    ],
)
def test_workers_share_cores(device_count, job_count, user_value, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process_id: range(16), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", user_value)
    monkeypatch.delenv("SIM_NUM_THREADS", raising=False)
    environments = [each.environment for each in create_workers(["cpu"] * device_count, job_count)]
    thread_counts = [(each["OMP_NUM_THREADS"], each["SIM_NUM_THREADS"]) for each in environments]
    assert thread_counts == [expected] * min(device_count, job_count)


@pytest.mark.parametrize(
    ("arguments", "device", "expected"),
    [
        (["task=Anymal", "sim=warp"], "cuda:2", ("warp", "cuda:0", "cuda:0")),
        (["task=Anymal", "sim=mujoco"], "cuda:2", ("mujoco", "cpu", "cuda:0")),
        (TRACKED_TASK, "cuda:2", ("gymnasium", "cpu", "cuda:0")),
        (["task=Anymal", "sim_device=cuda:0", "sim_device=auto"], "cpu", ("mujoco", "cpu", "cpu")),
    ],
)
def test_device_arguments_select_hardware(arguments, device, expected, three_gpus):
    assert resolve_run_spec(add_device_arguments(arguments, [device])).hardware == expected


def test_parse_devices_refuses_cpu_with_gpu(three_gpus):
    with pytest.raises(UserError, match="cpu,cuda:1 mixes the CPU and GPUs"):
        parse_devices("cpu,cuda:1")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--devices cpu,cpu", "needs -m"),
        ("-m --cfg --devices cpu", "no effect with --cfg"),
        ("-m --devices cpu,cuda:0", "Unknown --devices entry 'cuda:0'"),
        ("-m --devices=", "Unknown --devices entry ''"),
        ("-m --devices all", "torch detects none"),
        ("-m --devices cpu sim_device=cpu", "conflicts with sim_device=cpu"),
        ("-m --devices cpu rl_device=auto,cpu", "conflicts with rl_device=cpu"),
        ("-m --devices cpu train.params.config.device=cpu", "conflicts with rl_device=cpu"),
        ("-m --devices cpu,cpu seed=1,-5", "seed"),
    ],
)
def test_command_refuses_invalid_sweep_before_any_job(arguments, expected, capsys):
    assert run_train_command(*TRACKED_RUN, "max_iterations=1", *arguments.split()) == 2
    output, errors = capsys.readouterr()
    assert expected in errors
    assert (output, os.listdir()) == ("", [])


def test_concurrent_jobs_have_distinct_default_names_and_equal_single_runs():
    process = start_process(run_forked_sweep, "seed=1,2", "max_iterations=2")
    assert wait_for_exit(process) == 0, Path("output.txt").read_text()
    checkpoints = {
        checkpoint["config"]["seed"]: checkpoint
        for checkpoint in map(load_run_checkpoint, os.listdir("runs"))
    }
    assert sorted(checkpoints) == [1, 2]
    for seed, checkpoint in checkpoints.items():
        arguments = [f"seed={seed}", f"experiment={seed}", "max_iterations=2"]
        assert run_train_command(*TRACKED_RUN, *arguments) == 0
        assert_close(checkpoint["model"], load_run_checkpoint(seed)["model"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("send_signal", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGHUP)],
)
def test_stop_signal_saves_every_running_job(send_signal, number):
    arguments = ["seed=1,2,3", "experiment=s", *config_overrides(save_frequency=0)]
    process = start_process(run_forked_sweep, *arguments)
    for run in ("s/0", "s/1"):
        wait_until(Path("runs", run, "nn/best.pth").exists, process)
    send_signal(process.pid, number)
    assert wait_for_exit(process, 60) == 130
    assert sorted(os.listdir("runs/s")) == ["0", "1"]
    for job_number, run in enumerate(("s/0", "s/1"), 1):
        last_iteration = read_logged_scalars(run)["info/epochs"][-1][1]
        assert load_run_checkpoint(run)["epoch"] == last_iteration >= 1
        assert f"[job {job_number}] Saved runs/{run}/nn/last.pth" in Path("output.txt").read_text()
