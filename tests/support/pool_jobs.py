"""Job functions for a process pool. This module does not import torch, so a job starts quickly."""

import os
import signal
import sys
import time
from pathlib import Path

_TIMEOUT_SECONDS = 60


def run_commands(commands):
    """Execute each `name=value` command. Files in the working directory synchronize the jobs."""
    for name, _, value in (command.partition("=") for command in commands):
        if name == "create":
            Path(value).write_text(os.environ["WORKER_NAME"])
        elif name == "await":
            wait_for_file(value)
        elif name == "await_exit":
            wait_for_file(f"{value}.pid")
            process_id = Path(f"{value}.pid").read_text()
            wait_for_file(f"/proc/{process_id}", exists=False)
        elif name == "write_pid":
            Path(value).write_text(str(os.getpid()))
            Path(value).rename(f"{value}.pid")
        elif name in ("stdout", "stderr"):
            os.write(getattr(sys, name).fileno(), value.encode("latin-1"))
        elif name == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif name == "exit":
            return int(value)
    return None


def wait_for_file(path, exists=True):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while os.path.exists(path) != exists:
        assert time.monotonic() < deadline, f"Timed out on {path}."
        time.sleep(0.01)
