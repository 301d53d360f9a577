"""`ensemble-rl check-isaacgym` on the Isaac Gym stand-in."""

import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch

from ensemble_rl.cli import isaac_gym_checks
from ensemble_rl.runner.builder import build_agent
from tests.support.commands import start_process, wait_for_exit
from tests.support.isaac_gym import SMALL_RUN, copy_stand_in, run_main_with_fork, run_python

# The installation check imports isaacgym first. The second import is that of a task's subprocess.
EXIT_ON_SECOND_IMPORT = """
import pathlib
if pathlib.Path("imported").exists():
    sys.exit(42)
pathlib.Path("imported").touch()
"""


def run_self_check(package_directory, *overrides):
    return run_python(
        "-m", "ensemble_rl", "check-isaacgym", *overrides, package_directory=package_directory
    )


def test_self_check_passes_on_default_tasks_and_leaves_no_files():
    status = wait_for_exit(start_process(run_main_with_fork, "check-isaacgym", *SMALL_RUN))
    output = Path("output.txt").read_text()
    assert status == 0, output
    assert output.count("ok    the reset happens in the step after done") == 3
    assert output.count("ok    CPO trains") == 3
    assert list(Path().iterdir()) == [Path("output.txt")]


def test_task_subprocess_imports_isaacgym_before_torch():
    package_directory = copy_stand_in()
    # The appended lines run only if the module's import-order check passes.
    with (package_directory / "isaacgym/__init__.py").open("a") as file:
        file.write(EXIT_ON_SECOND_IMPORT)
    result = run_self_check(package_directory, "task=Ant")
    assert result.returncode == 1
    assert result.stdout.endswith("task=Ant\n  FAIL  exit status 42\nSome checks failed.\n")


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        ("isaacgym/__init__.py", "raise ImportError('libpython3.8.so.1.0: no')", "LD_LIBRARY_PATH"),
        ("isaacgym/__init__.py", "import os; os.abort()", "The process crashed"),
        ("isaacgymenvs/tasks/__init__.py", "import numpy; numpy.absent", "numpy==1.23.5"),
        ("isaacgymenvs/tasks/__init__.py", "raise ImportError('no _tkinter')", "python3-tk"),
        ("assets", None, "has no assets"),
    ],
)
def test_self_check_explains_broken_installation(path, source, expected):
    package_directory = copy_stand_in()
    if source:
        (package_directory / path).write_text(source)
    else:
        shutil.rmtree(package_directory / path)
    result = run_self_check(package_directory)
    assert result.returncode == 1
    assert expected in result.stdout
    assert "Traceback" not in result.stdout


def reset_in_same_step(task):
    task.reset_idx(task.reset_buf != 0)


def clear_time_outs(task):
    task.extras["time_outs"].zero_()


def terminate_every_episode(task):
    task.reset_buf.fill_(1)


@pytest.fixture
def task_class(stand_in):
    """Return the default task's base class, which is imported anew for each test."""
    return import_module("isaacgymenvs.tasks").AllegroKukaBase


@pytest.mark.parametrize(
    ("after_step", "expected_failures"),
    [
        (reset_in_same_step, ["the reset happens in the step after done", "successes persist"]),
        (clear_time_outs, ["extras['time_outs'] marks"]),
        (terminate_every_episode, ["CPO trains"]),
    ],
)
def test_check_task_reports_incorrect_step(task_class, after_step, expected_failures, capsys):
    original_step = task_class.step

    def step(task, actions):
        result = original_step(task, actions)
        after_step(task)
        return result

    task_class.step = step
    assert not isaac_gym_checks.check_task(SMALL_RUN)
    output = capsys.readouterr().out
    for failure in expected_failures:
        assert f"FAIL  {failure}" in output


@pytest.mark.parametrize(
    ("method", "expected_failure"),
    [("reset_idx", "setting reset_buf resets"), ("set_env_state", "a checkpoint restores")],
)
def test_check_task_reports_method_without_effect(task_class, method, expected_failure, capsys):
    setattr(task_class, method, lambda *_: None)
    assert not isaac_gym_checks.check_task(SMALL_RUN)
    assert f"FAIL  {expected_failure}" in capsys.readouterr().out


@pytest.mark.usefixtures("stand_in")
def test_check_task_reports_one_skipped_optimizer_step(monkeypatch, capsys):
    gradient_scales = iter([torch.nan])

    def build_agent_with_one_nan_gradient(spec, env):
        agent = build_agent(spec, env)
        agent.model.log_std.register_hook(lambda gradient: gradient * next(gradient_scales, 1))
        return agent

    monkeypatch.setattr(isaac_gym_checks, "build_agent", build_agent_with_one_nan_gradient)
    assert not isaac_gym_checks.check_task(SMALL_RUN)
    assert "FAIL  CPO trains" in capsys.readouterr().out


@pytest.mark.usefixtures("stand_in")
def test_check_task_accepts_agent_without_torch_optimizer(capsys):
    assert isaac_gym_checks.check_task([*SMALL_RUN, "train=CAPO"])
    assert "ok    CAPO trains" in capsys.readouterr().out
