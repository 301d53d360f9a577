"""Claiming a run directory, failed starts, resumes without an iteration, and cleanup."""

import gc
import shutil
import threading
import weakref
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

import ensemble_rl
from ensemble_rl.runner import launch
from tests.support.commands import (
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
)
from tests.support.tracked_env import TRACKED_RUN, TrackedEnv, read_files

RUN = [*TRACKED_RUN, "experiment=a", "max_iterations=1"]
PENDULUM_RUN = [*RUN, "task.id=Pendulum-v1"]
OTHER_GAMMA = config_overrides(gamma=0.5)


def format_failure(failure, failing_step):
    return [f"++task.env.failure={failure}", f"++task.env.failing_step={failing_step}"]


def train_until_failure(*arguments, failing_step):
    with pytest.raises(RuntimeError, match="injected failure"):
        run_train_command(*arguments, *format_failure("error", failing_step))


def train_without_final_save(*arguments, failing_step):
    """End the run as a second Ctrl-C does."""
    assert run_train_command(*arguments, *format_failure("interrupt", failing_step)) == 130


def read_config(run="a"):
    return yaml.safe_load(Path("runs", run, "config.yaml").read_text())


def read_logged_iterations():
    return [iteration for _, iteration in read_logged_scalars("a")["info/epochs"]]


@pytest.fixture(scope="module")
def killed_start_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("killed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        failure = format_failure("kill", failing_step=2)
        assert wait_for_exit(start_process(run_train_command, *RUN, *failure)) == -9
        assert load_run_checkpoint("a")["epoch"] == 0
    return directory


@pytest.fixture
def killed_start(killed_start_directory):
    """Provide runs/a after a SIGKILL in its first iteration."""
    shutil.copytree(killed_start_directory / "runs", "runs")


def test_default_name_is_unique_for_runs_validated_in_one_second(monkeypatch):
    fixed_clock = SimpleNamespace(now=lambda: datetime(2030, 1, 2, 3, 4, 5))
    monkeypatch.setattr("ensemble_rl.runs.directory.datetime", fixed_clock)
    runs = [launch.prepare_run([*RUN, "experiment=", f"seed={seed}"]) for seed in (1, 2)]
    assert not Path("runs").exists()
    first, second = (execute_run().name for execute_run in runs)
    assert first.endswith("_20300102-030405") and second == f"{first}_2"
    assert (read_config(first)["seed"], read_config(second)["seed"]) == (1, 2)
    assert load_run_checkpoint(second)["config"]["experiment"] == second


@pytest.mark.parametrize("experiment", ["", "group/a"])
def test_error_in_first_iteration_leaves_no_directory(experiment):
    train_until_failure(*RUN, f"experiment={experiment}", failing_step=4)
    assert not Path("runs").exists()


def test_unknown_metric_leaves_no_directory(capsys):
    assert run_train_command(*RUN, "task.metric=missing") == 2
    assert "missing" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize("resume", [False, True])
def test_killed_start_is_replaced_by_another_task_and_seed(resume, killed_start):
    assert run_train_command(*PENDULUM_RUN, "seed=7", f"resume={resume}") == 0
    config = load_run_checkpoint("a")["config"]
    assert (config["task"]["id"], config["task"]["env"], config["seed"]) == ("Pendulum-v1", {}, 7)
    assert len(Path("runs/a/history.jsonl").read_text().splitlines()) == 1
    assert read_logged_iterations() == [1]


def test_killed_start_keeps_settings_that_abbreviated_resume_omits(killed_start):
    corrections = ["seed=7", "+task.env.failing_step=null"]
    assert run_train_command("experiment=a", "resume=True", *corrections) == 0
    config = read_config()
    assert config["task"]["id"].endswith("Tracked-v0")
    assert (config["train"]["name"], config["num_envs"], config["seed"]) == ("SAPG", 2, 7)


def test_killed_start_is_kept_if_directory_has_another_file(killed_start, capsys):
    Path("runs/a/notes.txt").write_text("notes")
    before = read_files()
    assert run_train_command(*RUN) == 2
    assert "already exists" in capsys.readouterr().err
    assert read_files() == before


def test_run_with_unsaved_iteration_is_kept_and_logs_each_step_once():
    arguments = [*RUN, "max_iterations=3", *config_overrides(save_best_after=9)]
    train_without_final_save(*arguments, failing_step=5)
    assert load_run_checkpoint("a")["epoch"] == 0
    before = read_files()
    assert run_train_command(*arguments) == 2
    assert run_train_command(*arguments, "resume=True", "seed=1") == 2
    train_until_failure(*arguments, "resume=True", failing_step=1)
    assert read_files() == before
    assert run_train_command(*arguments, "resume=True", "++task.env.failing_step=null") == 0
    assert read_logged_iterations() == [1, 2, 3]


def test_resume_changes_no_file_until_it_completes_an_iteration(monkeypatch, capsys):
    # Iteration 3 is logged but not saved, so a resume that trains has to remove it.
    arguments = [*RUN, "resume=True", *config_overrides(save_frequency=2)]
    train_without_final_save(*arguments, "max_iterations=9", failing_step=13)
    before = read_files()
    with monkeypatch.context() as patch:
        # This object has no `init`, so any attempt to start a W&B run raises.
        patch.setattr("ensemble_rl.metrics.wandb_logger.import_wandb", object)
        changed = [*arguments, *OTHER_GAMMA, "wandb_activate=True"]
        assert run_train_command(*changed, "max_iterations=2") == 0
        assert "has finished" in capsys.readouterr().out
        train_until_failure(*changed, "max_iterations=3", failing_step=4)
    assert read_files() == before

    assert run_train_command(*arguments, *OTHER_GAMMA, "max_iterations=4") == 0
    assert read_config()["train"]["params"]["config"]["gamma"] == 0.5
    assert len(Path("runs/a/history.jsonl").read_text().splitlines()) == 2
    assert read_logged_iterations() == [1, 2, 3, 4]


def test_api_releases_environments_agents_threads_and_descriptors(monkeypatch):
    agent_references = []
    build_agent = launch.build_agent

    def build_tracked_agent(spec, env):
        agent = build_agent(spec, env)
        agent_references.append(weakref.ref(agent))
        return agent

    monkeypatch.setattr(launch, "build_agent", build_tracked_agent)
    monkeypatch.setattr(TrackedEnv, "open_instances", [])
    run = ensemble_rl.train(*RUN)  # The first run also starts what libraries keep for reuse.
    gc.collect()
    descriptor_count = psutil.Process().num_fds()
    threads = set(threading.enumerate())

    ensemble_rl.train(*RUN, experiment="b")
    assert not any(reference() for reference in agent_references)
    ensemble_rl.train(*RUN, resume=True)
    ensemble_rl.evaluate(run, episodes=2)
    with pytest.raises(RuntimeError, match="injected failure"):
        ensemble_rl.evaluate(run, "+task.env.failing_step=1", episodes=2)
    train_until_failure(*RUN, "experiment=c", failing_step=1)
    assert not TrackedEnv.open_instances
    assert psutil.Process().num_fds() <= descriptor_count
    assert set(threading.enumerate()) <= threads
