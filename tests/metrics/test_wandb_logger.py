import json
from pathlib import Path

import pytest

from tests.support.commands import (
    read_logged_scalars,
    run_train_command,
    start_process,
    wait_for_exit,
)
from tests.support.jobs import KUKA_RUN


def test_offline_run_mirrors_curve_and_keeps_id_when_resumed():
    arguments = [*KUKA_RUN, "experiment=a", "resume=True", "wandb_activate=True", "wandb_tags=[x]"]
    for iterations in (2, 3):
        process = start_process(
            run_train_command,
            *arguments,
            f"max_iterations={iterations}",
            WANDB_MODE="offline",
            WANDB_ERROR_REPORTING=False,
        )
        assert wait_for_exit(process) == 0, Path("output.txt").read_text()
    files = sorted(Path("runs/a/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2 and files[0].name == files[1].name
    rows = [row for file in files for row in read_history(file) if "losses/c_loss" in row]
    steps, values = zip(*read_logged_scalars("a")["losses/c_loss"])
    assert [row["global_step"] for row in rows] == list(steps)
    assert [row["losses/c_loss"] for row in rows] == pytest.approx(values)


def read_history(path):
    """Yield the rows of a .wandb file, a LevelDB log of protocol buffers in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    position = 7  # The file header and each fragment's header have 7 bytes.
    pending = b""
    while position + 7 <= len(data):
        if -position % 32768 in range(1, 7):
            position += -position % 32768
            continue
        length = int.from_bytes(data[position + 4 : position + 6], "little")
        fragment_type = data[position + 6]
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if fragment_type in (1, 4):  # A whole record, or the last fragment of one.
            items = Record.FromString(pending).history.item
            pending = b""
            yield {
                item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items
            }
