import json

import numpy as np
import pytest

from ensemble_rl.report import tensorboard_log
from tests.report.helpers import (
    ESS,
    KL_MATRIX,
    RETURN,
    append_event_file,
    create_gray_image,
    create_run,
    extract_images,
    generate_report,
    read_column,
    read_rows,
)


def test_resumed_run_supersedes_repeated_frames(each_read_mode):
    directory = create_run("a", lambda frame: 1 if frame <= 500 else -99, 900, max_frames=1000)
    tags = {RETURN: lambda frame: 2 if frame > 700 else None}
    append_event_file(directory, range(600, 1001, 100), tags, start_time=2e9)
    events = [{"frame": frame, "replaced": 0} for frame in (300, 800, 700, 700)]
    (directory / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))
    assert "3 events" in generate_report()
    frames = read_column("curves", "position", axis="frames")
    assert frames == [100, 200, 300, 400, 500, 800, 900, 1000]
    assert set(read_column("curves", "mean")) == {1, 2}
    assert read_column("runs", "seconds") == [16]  # without the pause between the starts


@pytest.mark.parametrize("zero_count", [0, 100])
@pytest.mark.parametrize("lost_bytes", [4, 6, 20, 38])
def test_truncated_last_record_is_skipped(lost_bytes, zero_count, each_read_mode):
    (path,) = create_run("a", float).glob("summaries/*")
    path.write_bytes(path.read_bytes()[:-lost_bytes] + bytes(zero_count))
    generate_report()
    assert [(row["frame"], row["mean"]) for row in read_rows("final")] == [(900, 900)]


@pytest.mark.parametrize("block_bytes", [1, 7, 100])
def test_read_series_returns_each_finite_entry_once_across_blocks(block_bytes, monkeypatch):
    monkeypatch.setattr(tensorboard_log, "BLOCK_BYTES", block_bytes)
    directory = create_run("a", lambda frame: frame - 500 if frame != 300 else np.nan, 5000)
    entries = tensorboard_log.TensorBoardLog(directory).read_series(RETURN)
    expected = [(frame, frame - 500) for frame in range(100, 5001, 100) if frame != 300]
    assert [(entry.frame, entry.value) for entry in entries] == expected


def test_image_larger_than_a_block_is_read_completely(each_read_mode):
    image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    create_run("a", frames=100, tags={KL_MATRIX: image})
    np.testing.assert_array_equal(extract_images(generate_report()), [image])


def test_sampled_log_gives_logged_values_and_exact_scores(monkeypatch):
    values = np.random.default_rng(0).normal(size=1501).astype(np.float32)
    rare_tags = {
        ESS: lambda frame: None if frame % 2000 else 0.25,
        KL_MATRIX: lambda frame: None if frame % 2000 else create_gray_image(frame),
    }
    create_run("long", lambda frame: values[frame // 100], 150_000, tags=rare_tags)
    create_run("short", frames=130_700, agent="PPO")
    monkeypatch.setattr(tensorboard_log, "MAX_UNSAMPLED_BYTES", 10_000)
    monkeypatch.setattr(tensorboard_log, "BLOCK_BYTES", 200)
    page = generate_report()
    assert "Long logs are sampled" in page
    assert read_column("final", "mean", group="CPO") == pytest.approx([values[1281:1308].mean()])
    curve = read_rows("curves", group="CPO", measure="return", axis="frames")
    assert len(curve) > 100
    assert (curve[0]["position"], curve[-1]["position"]) == (100, 150_000)
    expected = [values[int(row["position"]) // 100] for row in curve]
    assert [row["mean"] for row in curve] == pytest.approx(expected)
    assert set(read_column("curves", "mean", measure="ess_rate")) == {0.25}
    gray_levels = [image[0, 0, 0] for image in extract_images(page)]
    assert len(gray_levels) == 4
    assert (gray_levels[0], gray_levels[-1]) == (20, 1500 % 256)
