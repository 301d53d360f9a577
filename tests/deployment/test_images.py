"""Checks that the Docker files stay consistent with setup.py, constraints.txt and the command."""

import json
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ensemble_rl.config.compose import compose_config
from ensemble_rl.envs.factory import select_hardware
from ensemble_rl.errors import UserError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def setup_arguments(monkeypatch):
    """Return the keyword arguments that setup.py passes to `setup`."""
    monkeypatch.chdir(ROOT)
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path("setup.py")
    return setup.call_args.kwargs


def read_lines(path):
    """Return the lines of a project file, without blank lines and comments."""
    text = (ROOT / path).read_text(encoding="utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def find_in_dockerfile(image, pattern):
    (match,) = re.findall(pattern, "\n".join(read_lines(f"docker/{image}.Dockerfile")))
    return match


def read_locked_versions(image):
    return dict(line.split("==") for line in read_lines(f"docker/{image}.lock"))


def find_unmet_requirements(image, requirements):
    versions = read_locked_versions(image)
    environment = {"python_version": find_in_dockerfile(image, r"FROM python:(\d+\.\d+)")}

    def is_met(requirement):
        if requirement.marker and not requirement.marker.evaluate(environment):
            return True
        version = versions.get(canonicalize_name(requirement.name))
        return version is not None and version in requirement.specifier

    return [line for line in requirements if not is_met(Requirement(line))]


def test_warp_lock_satisfies_gpu_extra_and_constraints(setup_arguments):
    constraints = [
        line
        for line in read_lines("constraints.txt")
        if canonicalize_name(Requirement(line).name) in read_locked_versions("warp")
    ]
    required = [
        *setup_arguments["install_requires"],
        *setup_arguments["extras_require"]["gpu"],
        *constraints,
    ]
    assert not find_unmet_requirements("warp", required), "Run docker/lock."


def test_isaac_gym_lock_satisfies_project_and_simulator_requirements(setup_arguments):
    required = [*setup_arguments["install_requires"], *read_lines("docker/isaacgym.in")]
    assert not find_unmet_requirements("isaacgym", required), "Run docker/lock."


def test_build_context_includes_every_package(setup_arguments):
    directories = {package.partition(".")[0] for package in setup_arguments["packages"]}
    directories.update(setup_arguments["package_dir"].values())
    assert {f"!{directory}" for directory in directories} <= set(read_lines(".dockerignore"))


@pytest.mark.parametrize("image", ["warp", "isaacgym"])
def test_entry_point_requires_gpu_by_default(image, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    command = json.loads(find_in_dockerfile(image, r"ENTRYPOINT (.*)"))
    defaults = command[command.index("train.py") + 1 :]

    def resolve_hardware(*arguments):
        config = compose_config([*defaults, *arguments])
        return select_hardware(config.sim, config.sim_device, config.rl_device)

    with pytest.raises(UserError, match="cuda:0"):
        resolve_hardware("sim=warp")  # Composing sim=isaacgym would need it installed.
    assert resolve_hardware("sim=mujoco", "sim_device=cpu") == ("mujoco", "cpu", "cpu")
