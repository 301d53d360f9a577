"""A resumed run continues exactly where its checkpoint was written."""

import json
import random
import shutil
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.support.commands import (
    ROOT,
    config_overrides,
    load_run_checkpoint,
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
    wait_until,
)
from tests.support.jobs import AGENT_ARGUMENTS, KUKA_RUN

WALL_CLOCK_TAGS = ("performance/", "rewards/time", "episode_lengths/time")


def assert_same_run(run, expected_run):
    for name in ("last", "best"):
        actual = load_run_checkpoint(run, name)
        expected = load_run_checkpoint(expected_run, name)
        assert actual["epoch"] == expected["epoch"]
        for key in ("model", "optimizer", "discriminator", "moments", "env_state"):
            assert_close(actual.get(key), expected.get(key), atol=0, rtol=0)
    curves = read_logged_scalars(run)
    for entries in curves.values():
        steps = [step for step, _ in entries]
        assert steps == sorted(set(steps))
    assert drop_wall_clock_tags(curves) == drop_wall_clock_tags(read_logged_scalars(expected_run))
    assert read_events(run) == read_events(expected_run)


def drop_wall_clock_tags(curves):
    return {tag: entries for tag, entries in curves.items() if not tag.startswith(WALL_CLOCK_TAGS)}


def is_modified_since(path, timestamp):
    try:
        return path.stat().st_mtime > timestamp
    except FileNotFoundError:
        return False


def read_events(run):
    path = Path("runs", run, "events.jsonl")
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


# PPOSWA and CAPO together cover the state of CAPOAvg.
@pytest.mark.parametrize("agent", [name for name in AGENT_ARGUMENTS if name != "CAPOAvg"])
def test_resumed_run_equals_uninterrupted_run(agent):
    arguments = [*KUKA_RUN, f"train={agent}", *AGENT_ARGUMENTS[agent], "seed=0"]
    assert run_train_command(*arguments, "experiment=uninterrupted", "max_iterations=12") == 0
    assert run_train_command(*arguments, "experiment=resumed", "max_iterations=6") == 0
    halfway = load_run_checkpoint("resumed")
    Path("runs/resumed").rename("runs/moved")
    assert (
        wait_for_exit(
            start_process(run_train_command, "experiment=moved", "resume=True", "max_iterations=12")
        )
        == 0
    )
    assert_same_run("moved", "uninterrupted")

    stages = [
        each["env_state"]["curriculum_stage"] for each in (halfway, load_run_checkpoint("moved"))
    ]
    assert 0 < stages[0] < stages[1]
    if agent in ("EPO", "CPO", "PBT"):
        assert read_events("moved")[0]["iteration"] <= 6 < read_events("moved")[-1]["iteration"]


def test_run_killed_twenty_times_equals_uninterrupted_run():
    arguments = [
        *KUKA_RUN,
        "train=EPO",
        *AGENT_ARGUMENTS["EPO"],
        "resume=True",
        "max_iterations=-1",
    ]
    command = [*arguments, "experiment=killed", *config_overrides(save_frequency=2)]
    generator = random.Random(0)
    run_directory = Path("runs/killed")
    partial_checkpoint = run_directory / "nn/last.pth.partial"
    interrupted_save_count = 0
    for kill_index in range(20):
        is_modified = partial(is_modified_since, timestamp=time.time())
        process = start_process(run_train_command, *command)
        wait_until(partial(is_modified, run_directory / "config.yaml"), process)
        if kill_index % 3 == 0:
            while not is_modified(partial_checkpoint):  # `wait_until` would miss so short a write.
                assert process.is_alive()
        else:
            time.sleep(generator.uniform(0, 0.3))
        process.kill()
        assert wait_for_exit(process) == -9, Path("output.txt").read_text()
        interrupted_save_count += is_modified(partial_checkpoint)
    assert interrupted_save_count

    # Continue past any best checkpoint that is newer than the last one.
    limit = f"max_iterations={load_run_checkpoint('killed')['epoch'] + 4}"
    assert run_train_command(*command, limit) == 0
    assert run_train_command(*arguments, "experiment=uninterrupted", limit) == 0
    assert_same_run("killed", "uninterrupted")
    file_names = sorted(path.name for path in (run_directory / "nn").iterdir())
    assert file_names == ["best.pth", "last.pth"]


def test_linear_schedule_follows_raised_max_frames():
    arguments = [*KUKA_RUN, "train=PPO", "experiment=a", "resume=True"]
    arguments += config_overrides(lr_schedule="linear", learning_rate=1.001e-3)
    for iterations in (2, 4):
        assert run_train_command(*arguments, f"max_frames={96 * iterations}") == 0
    rates = [rate for _, rate in read_logged_scalars("a")["info/last_lr"]]
    assert rates == pytest.approx([1.001e-3, 5.01e-4, 5.01e-4, 2.51e-4])


@pytest.mark.parametrize("override", ["num_envs=7", "precision=bf16", "task.env.episodeLength=5"])
def test_resume_accepts_new_size_precision_or_task_setting(override, capsys):
    arguments = [*KUKA_RUN, "train=EPO", *AGENT_ARGUMENTS["EPO"], "experiment=a", "precision=fp32"]
    assert run_train_command(*arguments, "max_iterations=6") == 0
    before = load_run_checkpoint("a")
    no_updates = config_overrides(learning_rate=0, evolution__enabled=False)
    assert before["env_state"]["curriculum_stage"] == 1
    assert (
        run_train_command(*arguments, "resume=True", "max_iterations=7", override, *no_updates) == 0
    )
    after = load_run_checkpoint("a")
    assert after["frame"] == before["frame"] + 8 * (7 if "num_envs" in override else 12)
    assert torch.equal(after["model"]["latents"], before["model"]["latents"])
    assert after["env_state"] == before["env_state"]
    assert ("Episodes restart" in capsys.readouterr().err) == ("precision" not in override)


@pytest.mark.parametrize("name", ["format_1", "format_1_capo", "format_1_pbt", "format_2"])
def test_checkpoint_of_each_released_format_resumes(name):
    Path("runs/a/nn").mkdir(parents=True)
    shutil.copy(ROOT / f"tests/data/{name}.pth", "runs/a/nn/last.pth")
    before = load_run_checkpoint("a")
    limits = [f"max_iterations={before['epoch'] + 1}", "max_frames=-1", "sim_device=cpu"]
    assert (
        run_train_command(
            "experiment=a", "resume=True", *limits, *config_overrides(torch_compile=False)
        )
        == 0
    )
    after = load_run_checkpoint("a")
    assert (after["format_version"], after["epoch"]) == (4, before["epoch"] + 1)
    assert after["model"]["value_mean_std.count"] > before["model"]["value_mean_std.count"]
    assert torch.allclose(after["model"]["log_std"], before["model"]["log_std"], atol=0.1)
    for index, moments in before["optimizer"]["state"].items():
        assert after["optimizer"]["state"][index]["step"] > moments["step"]
