"""Tests the synchronous writer, including the tensorboardX internals that it relies on."""

import threading
from pathlib import Path

import pytest
from tensorboardX import SummaryWriter

from ensemble_rl.errors import RunError
from ensemble_rl.metrics.tensorboard_writer import (
    get_log_sizes,
    make_writer_synchronous,
    remove_log_entries,
)
from tests.support.commands import read_logged_scalars


def create_writer(muted=False):
    writer = SummaryWriter("runs/a/summaries")
    make_writer_synchronous(writer, muted)
    return writer


def test_flush_writes_every_entry_without_a_thread():
    threads = set(threading.enumerate())
    writer = create_writer()
    for step in range(50):
        writer.add_scalar("loss", step / 2, step)
    writer.flush()
    started = set(threading.enumerate()) - threads
    assert not [thread for thread in started if "tensorboardX" in type(thread).__module__]
    assert read_logged_scalars("a") == {"loss": [(step, step / 2) for step in range(50)]}


def test_writers_created_in_the_same_second_keep_separate_files(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1.8e9)
    for step in (1, 2):
        with create_writer() as writer:
            writer.add_scalar("loss", 0.5, step)
    assert read_logged_scalars("a") == {"loss": [(1, 0.5), (2, 0.5)]}


def test_muted_writer_discards_entries():
    with create_writer(muted=True) as writer:
        writer.add_scalar("loss", 0.5, 1)
    assert not read_logged_scalars("a")


def test_remove_log_entries_keeps_earlier_and_later_entries():
    run_directory = Path()
    sizes = []
    for text in ("saved\n", "saved\nunsav", "saved\nunsavresumed\n"):
        Path("events.jsonl").write_text(text)
        sizes.append(get_log_sizes(run_directory))
    remove_log_entries(run_directory, sizes[0], sizes[1])
    assert Path("events.jsonl").read_text() == "saved\nresumed\n"


def test_flush_raises_run_error_on_a_full_disk():
    writer = create_writer()
    writer.add_scalar("loss", 0.5, 0)
    writer.flush()
    (path,) = Path("runs/a/summaries").iterdir()
    path.unlink()
    path.symlink_to("/dev/full")
    writer.add_scalar("loss", 0.5, 1)
    with pytest.raises(RunError, match=r"Cannot write .*No space left on device"):
        writer.flush()
