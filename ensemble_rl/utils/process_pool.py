"""Runs jobs concurrently, each in a new interpreter, and prefixes each line of their output."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections import deque
from io import TextIOWrapper
from multiprocessing.connection import Connection, wait
from typing import Callable, Mapping, NamedTuple, Sequence, TextIO, cast

from ensemble_rl.utils.processes import (
    INTERRUPTED_EXIT_STATUS,
    convert_exit_code,
    handle_stop_signals,
    run_and_exit,
    stop_when_parent_exits,
)

# A job's own subprocesses can keep its pipes and its sentinel open after it has exited.
_EXIT_POLL_INTERVAL_SECONDS = 1
_READ_SIZE_BYTES = 65536
# Without a terminal, a progress line would be truncated to 80 columns.
_OUTPUT_COLUMN_COUNT = 100


class Job(NamedTuple):
    arguments: list[str]
    description: str
    """The line that is printed when the job starts."""


class Worker(NamedTuple):
    """Runs one job at a time."""

    name: str
    environment: Mapping[str, str]
    """The variables that a job's process sets before it imports torch."""


JobFunction = Callable[[Sequence[str]], "int | None"]


def run_jobs(function: JobFunction, jobs: Sequence[Job], workers: Sequence[Worker]) -> int:
    """Call `function(job.arguments)` for each job in order, on the first idle worker.

    After a failure or a stop signal, no job starts and the running jobs are awaited. A stop signal
    is forwarded to them and gives 130. Otherwise the result is the first nonzero exit status, or 0.
    """
    return _ProcessPool(function, jobs, workers).run_jobs()


class _ProcessPool:
    def __init__(
        self, function: JobFunction, jobs: Sequence[Job], workers: Sequence[Worker]
    ) -> None:
        self._function = function
        self._pending_jobs = deque(enumerate(jobs, 1))
        self._idle_workers = deque(workers)
        self._running_jobs: list[_RunningJob] = []
        self._failed_jobs: list[_RunningJob] = []
        self._is_stop_requested = False

    def run_jobs(self) -> int:
        # The handler does not raise, because an exception could leave a started process untracked.
        with handle_stop_signals(self._request_stop):
            try:
                self._start_jobs()
                while self._running_jobs:
                    self._poll_jobs()
                    self._start_jobs()
            finally:  # Jobs are still running only if this process raised an exception.
                self._terminate_jobs()
                for job in self._running_jobs:
                    job.close_pipes()
                for job in self._running_jobs:
                    job.process.join()
        for job in self._failed_jobs:
            print(f"error: {job.format_result()}", file=sys.stderr)
        if self._pending_jobs:
            print(f"Jobs that were not started: {len(self._pending_jobs)}.", file=sys.stderr)
        if self._is_stop_requested:
            return INTERRUPTED_EXIT_STATUS
        return self._failed_jobs[0].exit_status if self._failed_jobs else 0

    def _start_jobs(self) -> None:
        while self._pending_jobs and self._idle_workers:
            if self._failed_jobs or self._is_stop_requested:
                return
            number, job = self._pending_jobs.popleft()
            worker = self._idle_workers.popleft()
            print(f"{job.description} on {worker.name}", flush=True)
            self._running_jobs.append(_RunningJob(self._function, job, number, worker))
            if self._is_stop_requested:  # The signal arrived while the process was starting.
                self._terminate_jobs()

    def _poll_jobs(self) -> None:
        """Wait for output or an exit, forward the output, and release the exited jobs' workers."""
        descriptors = [each for job in self._running_jobs for each in job.list_descriptors()]
        wait(descriptors, _EXIT_POLL_INTERVAL_SECONDS)
        for job in self._running_jobs.copy():
            has_exited = not job.process.is_alive()
            for pipe in job.pipes:
                pipe.forward_lines(is_final=has_exited)
            if has_exited:
                self._running_jobs.remove(job)
                self._idle_workers.append(job.worker)
                job.close_pipes()
                if job.exit_status and not self._is_stop_requested:
                    self._failed_jobs.append(job)
                print(job.format_result(), flush=True)

    def _request_stop(self, *_: object) -> None:
        if not self._is_stop_requested:
            self._is_stop_requested = True
            self._terminate_jobs()

    def _terminate_jobs(self) -> None:
        for job in self._running_jobs:
            job.process.terminate()


class _RunningJob:
    def __init__(self, function: JobFunction, job: Job, number: int, worker: Worker) -> None:
        self.number = number
        self.worker = worker
        context = multiprocessing.get_context("spawn")
        readers, writers = zip(context.Pipe(duplex=False), context.Pipe(duplex=False))
        self.pipes = [
            _OutputPipe(reader, stream, f"[job {number}] ")
            for reader, stream in zip(readers, (sys.stdout, sys.stderr))
        ]
        self.process = context.Process(
            target=_run_job, args=(function, job.arguments, worker.environment, writers)
        )
        self.process.start()
        for writer in writers:
            writer.close()

    @property
    def exit_status(self) -> int:
        return convert_exit_code(self.process.exitcode)

    def format_result(self) -> str:
        result = f"exited with status {self.exit_status}" if self.exit_status else "finished"
        return f"Job {self.number} on {self.worker.name} {result}."

    def list_descriptors(self) -> list[int]:
        """Return the descriptors that become readable on output or on exit."""
        readers = [pipe.reader for pipe in self.pipes if not pipe.reader.closed]
        return [self.process.sentinel, *(reader.fileno() for reader in readers)]

    def close_pipes(self) -> None:
        for pipe in self.pipes:
            pipe.reader.close()


class _OutputPipe:
    """Copies whole lines from `reader` to `stream`, so that two jobs never share a line."""

    def __init__(self, reader: Connection, stream: TextIO, prefix: str) -> None:
        self.reader = reader
        self._stream = stream
        self._prefix = prefix
        self._incomplete_line = b""

    def forward_lines(self, is_final: bool) -> None:
        """Read once without blocking. With `is_final`, drain the pipe and end the last line."""
        data = self._incomplete_line
        while not self.reader.closed and self.reader.poll():
            chunk = os.read(self.reader.fileno(), _READ_SIZE_BYTES)
            data += chunk
            if not chunk:
                self.reader.close()
            if not is_final:
                break
        # A progress bar redraws with a carriage return, which would overwrite the prefix.
        lines = data.replace(b"\r", b"\n").split(b"\n")
        self._incomplete_line = b"" if is_final else lines.pop()
        for line in filter(bytes.strip, lines):
            text = line.decode(self._stream.encoding or "utf-8", "backslashreplace")
            print(self._prefix + text, file=self._stream, flush=True)


def _run_job(
    function: JobFunction,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    writers: Sequence[Connection],
) -> None:
    os.environ.update(environment)
    os.environ.setdefault("COLUMNS", str(_OUTPUT_COLUMN_COUNT))
    # Replacing descriptors 1 and 2 also captures the output of native code.
    for descriptor, writer in enumerate(writers, 1):
        os.dup2(writer.fileno(), descriptor)
        writer.close()
    for stream in (sys.stdout, sys.stderr):
        cast(TextIOWrapper, stream).reconfigure(line_buffering=True)
    stop_when_parent_exits()
    run_and_exit(function, arguments)
