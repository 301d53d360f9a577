"""Converts `--devices` into the workers of a sweep and the device arguments of its runs."""

from __future__ import annotations

import os
from typing import Sequence

import torch

from ensemble_rl.config.aliases import replace_aliases
from ensemble_rl.config.compose import get_text_argument
from ensemble_rl.errors import UserError, build_unknown_value_error
from ensemble_rl.utils.process_pool import Worker


def parse_devices(text: str) -> list[str]:
    """Return the devices in a value of `--devices`, with `all` expanded to the visible GPUs."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = []
    for name in map(str.strip, text.split(",")):
        if name == "all" and not gpus:
            raise UserError(
                "--devices all selects every GPU, and torch detects none. "
                "For two concurrent jobs on the CPU, use --devices cpu,cpu."
            )
        device = "cuda:0" if name == "cuda" else name
        if device not in ("all", "cpu", *gpus):
            raise build_unknown_value_error("--devices entry", name, ["cpu", *gpus])
        devices += gpus if device == "all" else [device]
    if "cpu" in devices and set(devices) != {"cpu"}:
        raise UserError(
            f"--devices {text} mixes the CPU and GPUs, whose defaults for sim and num_envs differ, "
            "so a job's result would depend on its device. List only cpu or only GPUs."
        )
    return devices


def add_device_arguments(arguments: Sequence[str], devices: Sequence[str]) -> list[str]:
    """Return a run's `arguments` with the `sim_device` and `rl_device` for any of `devices`."""
    for key in ("sim_device", "rl_device"):
        value = get_text_argument(replace_aliases(arguments), key)
        if value not in (None, "auto"):
            raise UserError(
                f"--devices conflicts with {key}={value}, because it sets {key} for each job. "
                f"Remove {key}={value}, or override it with {key}=auto."
            )
    if "cpu" in devices:
        return [*arguments, "sim_device=cpu", "rl_device=cpu"]
    # A job sees only its own GPU. `auto` selects it, unless the simulator runs only on the CPU.
    return [*arguments, "sim_device=auto", "rl_device=cuda:0"]


def create_workers(devices: Sequence[str], job_count: int) -> list[Worker]:
    """Return a worker for each of the first `job_count` devices, with equal shares of the cores."""
    devices = devices[:job_count]
    # torch's default is one thread per physical core, and a simulator's is one per logical CPU.
    thread_counts = {"OMP_NUM_THREADS": torch.get_num_threads(), "SIM_NUM_THREADS": _count_cpus()}
    thread_variables = {
        name: os.environ.get(name) or str(max(1, thread_count // len(devices)))
        for name, thread_count in thread_counts.items()
    }
    return [
        Worker(device, {**thread_variables, "CUDA_VISIBLE_DEVICES": _get_gpu_identifier(device)})
        for device in devices
    ]


def _get_gpu_identifier(device: str) -> str:
    """Return the value of CUDA_VISIBLE_DEVICES that hides every GPU except `device`."""
    if device == "cpu":
        return ""
    index = device.partition(":")[2]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_devices.split(",")[int(index)].strip() if visible_devices else index


def _count_cpus() -> int:
    """Return the number of logical CPUs that this process may use, as in a Slurm allocation."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
