"""Scheduling, failures and output of concurrent jobs, in real subprocesses."""

from pathlib import Path

import pytest

from ensemble_rl.utils.process_pool import Job, Worker, run_jobs
from tests.support.pool_jobs import run_commands

WORKERS = [Worker(name, {"WORKER_NAME": name}) for name in ("a", "b")]


def run_on_two_workers(*command_lists):
    jobs = [Job(commands, f"Job {index + 1}") for index, commands in enumerate(command_lists)]
    return run_jobs(run_commands, jobs, WORKERS)


def test_run_jobs_gives_next_job_to_idle_worker():
    # The first job occupies its worker until the last job has run.
    assert run_on_two_workers(["await=4", "create=1"], ["create=2"], [], ["create=4"]) == 0
    assert [Path(name).read_text() for name in "124"] == ["a", "b", "b"]


@pytest.mark.parametrize(("failure", "expected_status"), [("exit=3", 3), ("kill", 137)])
def test_run_jobs_awaits_running_jobs_and_returns_first_failure(failure, expected_status, capsys):
    status = run_on_two_workers(
        ["await_exit=2", "create=1", "exit=5"], ["write_pid=2", failure], ["create=3"]
    )
    assert status == expected_status
    assert Path("1").exists()
    assert not Path("3").exists()
    assert capsys.readouterr().err.splitlines() == [
        f"error: Job 2 on b exited with status {expected_status}.",
        "error: Job 1 on a exited with status 5.",
        "Jobs that were not started: 1.",
    ]


def test_run_jobs_prefixes_whole_lines_on_their_own_stream(capsys):
    long_line = "x" * 100_000  # More than a pipe's capacity.
    status = run_on_two_workers(
        ["stdout=first ", "create=1", "await_exit=2", "stdout=half\nno newline"],
        ["await=1", "write_pid=2", f"stdout={long_line}\n", "stderr=\r10%\n  \r20% \xff\n"],
    )
    assert status == 0
    output, errors = capsys.readouterr()
    assert output.splitlines() == [
        "Job 1 on a",
        "Job 2 on b",
        f"[job 2] {long_line}",
        "Job 2 on b finished.",
        "[job 1] first half",
        "[job 1] no newline",
        "Job 1 on a finished.",
    ]
    assert errors == "[job 2] 10%\n[job 2] 20% \\xff\n"
