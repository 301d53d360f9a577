"""`ensemble-rl check-isaacgym`: checks the installation, then each task in a subprocess."""

from __future__ import annotations

import signal
import sys
from importlib.metadata import version
from typing import Sequence

from ensemble_rl.utils import isaac_gym_import
from ensemble_rl.utils.processes import run_in_subprocess

_DEFAULT_TASKS = (
    "AllegroKukaReorientation",  # Resets before the physics step, and has a curriculum.
    "ShadowHand",  # Resets before the physics step, and reports timeouts.
    "Humanoid",  # Resets after the physics step.
)


def run_checks(overrides: Sequence[str]) -> int:
    """Print the result of each check, and return the exit status.

    `overrides` are the same as for `train`. Any `task=` overrides replace the default tasks.
    """
    print("Installation")
    if not _report_exit_status(run_in_subprocess(_check_installation)):
        return 1
    tasks = [override for override in overrides if override.startswith("task=")]
    results = []
    for task in tasks or [f"task={name}" for name in _DEFAULT_TASKS]:
        print(task)
        status = run_in_subprocess(_check_task, [*overrides, task])
        results.append(_report_exit_status(status))
    print("All checks passed." if all(results) else "Some checks failed.")
    return 0 if all(results) else 1


def _report_exit_status(status: int) -> bool:
    """Print a failure if a subprocess's `status` is nonzero, and return whether it succeeded."""
    if status in (128 + signal.SIGSEGV, 128 + signal.SIGABRT):
        print(
            "  FAIL  The process crashed. Usual causes: a GPU newer than Isaac Gym supports, no\n"
            "        free GPU memory, or a container without NVIDIA_DRIVER_CAPABILITIES=all."
        )
    elif status:
        print(f"  FAIL  exit status {status}")
    return status == 0


def _check_installation() -> None:
    isaac_gym_import.get_task_classes()
    import torch

    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "rl-games"))
    print(f"  ok    Python {sys.version.split()[0]}, {packages}")
    root = isaac_gym_import.get_config_directory().parents[1]
    print(f"  ok    isaacgym, and the tasks and assets in {root}")
    if torch.cuda.is_available():
        print(f"  ok    {torch.cuda.get_device_name()}")
    else:
        print("  note  torch detects no GPU, so only the CPU pipeline is checked.")
        print("        Check nvidia-smi, `docker run --gpus`, and that torch is a CUDA build.")


def _check_task(overrides: Sequence[str]) -> int:
    isaac_gym_import.import_simulator()  # The next import loads torch.
    from ensemble_rl.cli.isaac_gym_checks import check_task

    return 0 if check_task(overrides) else 1
