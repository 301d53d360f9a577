from pathlib import Path

import numpy as np

from tests.report.helpers import EPISODE_LAG, create_run, generate_report, read_column, read_rows


def test_page_names_every_skipped_path_and_excluded_run():
    create_run("good")
    create_run("no-log", frames=0, seed=2)
    create_run("no-episode", None, seed=3)
    create_run("old", seed=5, tags={EPISODE_LAG: None})
    create_run("sweep/0", agent="PPO")
    create_run("sweep/1", agent="PPO")
    (create_run("corrupt") / "config.yaml").write_text("{[")
    (create_run("no-config") / "config.yaml").unlink()
    (path,) = create_run("noise", seed=4).glob("summaries/*")
    path.write_bytes(np.random.default_rng(0).bytes(5000))
    Path("runs/notes.txt").touch()
    Path("runs/empty").mkdir()
    Path("runs/good/history.jsonl").write_text('{"frame": 0, "comm')
    Path("runs/good/nn").mkdir()
    Path("runs/good/nn/best.pth").touch()
    page = generate_report(*Path("runs").iterdir(), "runs/good/nn/best.pth", "runs/sweep/0")
    names = ["good", "no-episode", "no-log", "noise", "old", "sweep/0", "sweep/1"]
    assert sorted(read_column("runs", "run")) == names
    for warning in (
        "no-log has no log",
        "no-episode has logged no return",
        "noise has logged no return",
        "old is from an earlier version",
        "corrupt: its config.yaml is not valid YAML",
        "cannot read runs/no-config/config.yaml",
        "notes.txt: Not a directory",
        "empty: contains no run",
        "good has invalid lines in history.jsonl",
        "PPO has 2 runs of seed 1",
    ):
        assert warning in page
    assert page.count("from an earlier version") == 1


def test_run_without_return_has_reward_per_step_curve():
    create_run("a", None, tags={EPISODE_LAG: None, "info/reward_per_step": 0.25})
    assert "a has logged no return in 1,000 frames" in generate_report()
    assert not read_rows("final")
    assert read_column("curves", "mean", measure="reward_per_step") == [0.25] * 10


def test_runs_without_logs_are_listed_with_unique_names():
    create_run("a", frames=0)
    create_run("old/a", frames=0, experiment="a")
    assert "has no log" in generate_report()
    assert read_column("runs", "run") == ["runs/a", "old/a"]
    assert not read_rows("final")
