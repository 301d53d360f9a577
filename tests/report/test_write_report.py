import json
import subprocess
import sys
from pathlib import Path

import pytest
from markupsafe import escape

from ensemble_rl import UserError
from ensemble_rl.cli import main
from ensemble_rl.report import write_report
from tests.report.helpers import (
    ELAPSED,
    ESS,
    RETURN,
    create_run,
    extract_images,
    read_column,
    read_page,
    read_rows,
)
from tests.support.commands import (
    ROOT,
    SMALL_NETWORK,
    config_overrides,
    read_logged_scalars,
    run_train_command,
)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("run", "output", "message"),
    [
        ("missing", "r.html", "missing does not exist"),
        ("runs/a/config.yaml", "r.html", "Found no run"),
        ("runs", "runs/a/config.yaml", "must end in .html"),
        ("runs", "runs/a/user.html", "belongs to the run"),
        ("runs", "runs/a/user2.html", "user2-final.csv belongs to the run"),
        ("runs", "link.html", "belongs to the run"),
        ("runs", "directory.html", "is a directory"),
        ("runs", "runs/a/config.yaml/r.html", "Cannot write"),
    ],
)
def test_invalid_arguments_raise_and_change_no_file(run, output, message):
    directory = create_run("a")
    for name in ("user.html", "user2-final.csv"):
        (directory / name).write_text("user data")
    Path("directory.html").mkdir()
    Path("link.html").symlink_to("runs/a/config.yaml")
    before = read_all_files()
    with pytest.raises(UserError, match=message):
        write_report([Path(run)], Path(output))
    assert read_all_files() == before


def test_report_inside_a_run_can_be_overwritten():
    directory = create_run("a")
    paths = write_report([directory], directory / "r.html")
    create_run("b", agent="PPO")
    assert write_report([Path("runs")], directory / "r.html") == paths
    assert set(paths) == set(directory.glob("r*"))


def test_report_command_imports_no_slow_package():
    arguments = ["report", str(create_run("a").resolve()), "--output", f"{Path.cwd()}/r.html"]
    code = (
        f"import sys; from ensemble_rl.cli import main; assert main({arguments}) == 0\n"
        "assert not {'torch', 'rl_games', 'hydra', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_report_of_resumed_training_run_matches_tensorboard(capsys):
    settings = ["task=Gymnasium", "task.id=Pendulum-v1", "train=SAPG", "experiment=real"]
    settings += ["num_envs=4", "num_policies=2", "resume=True", *SMALL_NETWORK]
    settings += config_overrides(horizon_length=128, mini_epochs=1, diagnostics_interval=1)
    assert (
        run_train_command(*settings, "max_iterations=2")
        == run_train_command(*settings, "max_iterations=4")
        == 0
    )
    assert main(["report", "runs/real"]) == 0
    assert "Wrote report.html" in capsys.readouterr().out
    entries = read_logged_scalars("real")
    page = read_page()
    (row,) = read_rows("runs", task="Pendulum-v1", finished=1)
    assert (row["frame"], row["score"]) == pytest.approx(entries[RETURN][-1])
    assert row["seconds"] == pytest.approx(entries[ELAPSED][-1][1])
    expected_ess = [value for _, value in entries[ESS]]
    assert read_column("curves", "mean", measure="ess_rate") == pytest.approx(expected_ess)
    assert len(extract_images(page)) == 4
    assert "simulator gymnasium" in page
    for start in map(json.loads, Path("runs/real/history.jsonl").read_text().splitlines()):
        assert all(escape(start[key]) in page for key in ("command", "version", "hardware"))
