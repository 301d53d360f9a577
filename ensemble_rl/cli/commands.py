"""The handlers of the subcommands. Each returns an exit status, or None for success.

Handlers import their dependencies when they run: `--help` has to be fast, and Isaac Gym has to be
imported before torch.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from argparse import Namespace
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Iterator, Sequence

from ensemble_rl import api
from ensemble_rl.errors import UserError
from ensemble_rl.utils.process_pool import run_jobs
from ensemble_rl.utils.processes import run_in_subprocess

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


def train_agent(options: Namespace) -> int:
    """Train one run or a sweep, or print the configuration if `--cfg` is set."""
    from ensemble_rl.config.compose import compose_config, to_yaml

    if options.devices is not None and not options.multirun:
        raise UserError(
            "--devices distributes the jobs of a sweep, so it needs -m. "
            "For one run, set sim_device= and rl_device=."
        )
    if options.devices is not None and options.cfg:
        raise UserError("--devices has no effect with --cfg, which starts no job.")
    overrides = options.overrides
    if options.config_dir:
        overrides = [*overrides, f"config_dir={options.config_dir}"]
    if options.cfg:
        # Hydra users write `--cfg job`.
        overrides = [override for override in overrides if override != "job"]
        print(to_yaml(compose_config(overrides)), end="")
    elif options.multirun:
        return _run_sweep(overrides, options.devices)
    else:
        _execute_run(overrides)
    return 0


def evaluate_policy(options: Namespace) -> None:
    overrides = options.overrides
    if options.sim:
        overrides = [f"sim={options.sim}", *overrides]
    with _redirect_stdout_to_stderr() if options.json else nullcontext():
        scores = api.evaluate(
            options.run,
            *overrides,
            episodes=options.episodes,
            policy=options.policy,
            sample=options.sample,
            video=options.video,
        )
    if options.json:
        print(json.dumps(scores))


def export_policy(options: Namespace) -> None:
    from ensemble_rl.inference.onnx_export import export_run

    export_run(options.run, options.policy, options.output)


def generate_report(options: Namespace) -> None:
    from ensemble_rl.report import write_report

    for path in write_report(options.runs, options.output):
        print(f"Wrote {path}")


def check_isaac_gym(options: Namespace) -> int:
    from ensemble_rl.cli.check_isaacgym import run_checks

    return run_checks(options.overrides)


def _execute_run(overrides: Sequence[str]) -> None:
    api.prepare_runs([overrides])[0]()


def _run_sweep(overrides: Sequence[str], device_list: str | None) -> int:
    """Start the runs of a sweep in order, until one has a nonzero exit status.

    They run one at a time, unless `device_list`, the value of `--devices`, has several entries.
    """
    from ensemble_rl.config.compose import expand_sweep

    runs = list(expand_sweep(overrides))
    api.import_isaac_gym_if_used(runs)
    from ensemble_rl.runner.sweep import plan_sweep
    from ensemble_rl.runner.sweep_devices import add_device_arguments, create_workers, parse_devices

    devices = [] if device_list is None else parse_devices(device_list)
    if devices:
        runs = [add_device_arguments(run, devices) for run in runs]
    jobs = plan_sweep(runs)
    # Validate every run before the first one starts.
    api.prepare_runs([job.arguments for job in jobs])
    if devices:
        return run_jobs(_execute_run, jobs, create_workers(devices, len(jobs)))
    for job in jobs:
        print(job.description)
        # Isaac Gym allows one simulator per process.
        status = run_in_subprocess(_execute_run, job.arguments)
        if status:
            return status
    return 0


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect both `sys.stdout` and its file descriptor, because simulators also print from C."""
    sys.stdout.flush()
    saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved_descriptor, _STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)
