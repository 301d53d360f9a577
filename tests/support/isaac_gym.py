"""Runs the command against the fake isaacgym and isaacgymenvs packages."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

from ensemble_rl.cli import main
from tests.support.commands import ROOT

STAND_IN_DIRECTORY = ROOT / "tests/envs/isaac_gym/stand_in"
SMALL_RUN = [
    "num_envs=12",
    "train.params.network.rnn.units=0",
    "train.params.network.mlp.units=[8]",
]
_TIMEOUT_SECONDS = 240


def import_isaacgym_after_torch():
    """Import the stand-in's isaacgym from `sys.path`, hiding torch from its import-order check."""
    torch = sys.modules.pop("torch")
    try:
        return import_module("isaacgym")
    finally:
        sys.modules["torch"] = torch


def copy_stand_in():
    """Return the path of a modifiable copy of the stand-in, in the working directory."""
    return shutil.copytree(STAND_IN_DIRECTORY, Path.cwd() / "stand_in_copy")


def run_python(*arguments, package_directory=STAND_IN_DIRECTORY):
    """Run a new interpreter, in which import order matters. Its stdout includes its stderr."""
    python_path = f"{package_directory}{os.pathsep}{ROOT}"
    return subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": python_path, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_TIMEOUT_SECONDS,
    )


def run_main_with_fork(*arguments):
    """Run the command, forking its subprocesses so that they do not import torch again.

    This modifies the calling process, so run it through `tests.support.commands.start`.
    """
    sys.path.insert(0, str(STAND_IN_DIRECTORY))
    import_isaacgym_after_torch()
    fork_context = multiprocessing.get_context("fork")
    with mock.patch("multiprocessing.get_context", return_value=fork_context):
        return main(arguments)
