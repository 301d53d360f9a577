import re

import numpy as np
import pytest
from scipy import stats

from ensemble_rl.report.score_table import Score
from tests.report.helpers import (
    EPISODE_LAG,
    STAGE,
    TOLERANCE,
    create_run,
    generate_report,
    read_column,
    read_rows,
)


def create_group(agent, values, **options):
    for seed, value in enumerate(values):
        create_run(f"{agent}{seed}", value, agent=agent, seed=seed, **options)


def test_table_matches_scipy_intervals_and_welch_test():
    scores = {"CPO": [40, 44, 45], "SAPG": [30, 43, 37, 41], "PPO": [1, 2, 6]}
    for agent, values in scores.items():
        create_group(agent, values)
    page = generate_report()
    for agent, values in scores.items():
        (row,) = read_rows("final", group=agent)
        interval = stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))
        assert [row["interval_low"], row["interval_high"]] == pytest.approx(list(interval))
        assert row["deviation"] == pytest.approx(np.std(values, ddof=1))
        if agent != "CPO":
            expected = stats.ttest_ind(values, scores["CPO"], equal_var=False)
            assert row["p_value"] == pytest.approx(expected.pvalue)
    assert read_column("final", "group", bold=1) == ["CPO", "SAPG"]
    assert re.findall("<strong>(.*?)</strong>", page) == ["43.00 ± 2.65", "37.75 ± 5.74"]


@pytest.mark.parametrize("count", [2, 3, 10, 300])
@pytest.mark.parametrize("difference", [0.01, 1, 50])
def test_score_matches_scipy_for_any_seed_count(count, difference):
    values = np.random.default_rng(count).normal(size=count)
    best_values = 2 * values[::-1] - values.mean() + difference
    score = Score(dict(enumerate(values.tolist())))
    p_value = score.compute_p_value(Score(dict(enumerate(best_values.tolist()))))
    interval = stats.t.interval(0.95, count - 1, values.mean(), stats.sem(values))
    assert score.interval == pytest.approx(list(interval))
    expected = stats.ttest_ind(values, best_values, equal_var=False).pvalue
    assert p_value == pytest.approx(expected, rel=1e-6, abs=1e-300)


def test_single_seed_has_no_interval_or_p_value():
    create_run("single", 5, agent="PPO")
    create_run("a", 6)
    create_run("b", 8, seed=2)
    assert "untested" in generate_report()
    (row,) = read_rows("final", group="PPO")
    assert (row["mean"], row["interval_low"], row["p_value"], row["bold"]) == (5, "", "", 0)


def test_best_single_seed_leaves_other_groups_tested():
    create_group("CPO", [40, 44, 45])
    create_group("EPO", [50])
    create_group("PPO", [1, 2, 6])
    page = generate_report()
    (row,) = read_rows("final", group="PPO")
    expected = stats.ttest_ind([1, 2, 6], [40, 44, 45], equal_var=False).pvalue
    assert (row["p_value"], row["reference"]) == (pytest.approx(expected), "CPO")
    assert read_column("final", "group", bold=1) == ["CPO", "EPO"]
    assert "untested" not in page


@pytest.mark.parametrize(
    ("hard", "easy"),
    [
        ({"tags": {TOLERANCE: 0.01}}, {"tags": {TOLERANCE: 0.075}}),
        ({"tags": {STAGE: 3}}, {"tags": {STAGE: 2}}),
        tuple({"task": {"name": "Walk", "env": {"goalTolerance": value}}} for value in (0.1, 0.4)),
    ],
    ids=["tolerance", "stage", "setting"],
)
def test_groups_are_compared_only_at_equal_difficulty(hard, easy):
    create_group("CPO", [10, 11, 12], **hard)
    create_group("PPO", [40, 41, 42], **easy)
    assert generate_report().count("<td>not comparable</td>") == 2
    assert read_column("final", "bold") == [0, 0]
    assert read_column("final", "p_value") == ["", ""]

    create_group("EPO", [1, 2, 3], **hard)
    create_group("SAPG", [39, 40, 44], **easy)
    generate_report()
    assert read_column("final", "bold") == read_column("final", "best") == [1, 0, 0, 0]
    references = [label.split()[0] for label in read_column("final", "reference")]
    assert references == ["CPO", "CPO", "PPO", "PPO"]


def test_group_with_higher_score_at_tighter_tolerance_is_best():
    create_group("CPO", [9], tags={TOLERANCE: 0.01})
    create_group("PPO", [8], tags={TOLERANCE: 0.075})
    generate_report()
    assert read_column("final", "group", bold=1) == ["CPO"]


@pytest.mark.parametrize(
    ("lag", "expected_score", "expected_tolerance"),
    # The window has the frames 19,600 to 20,000, and the tolerance changes at 19,700.
    [(None, 19_850, 0.25), (200, 19_950, 0.25), (400, 19_800, 0.5), (30_000, 19_800, 0.5)],
)
def test_score_averages_episodes_started_at_one_tolerance(
    lag, expected_score, expected_tolerance, each_read_mode
):
    tags = {EPISODE_LAG: lag, TOLERANCE: lambda frame: 0.5 if frame < 19_700 else 0.25}
    create_run("a", float, 20_000, tags=tags)
    generate_report()
    (row,) = read_rows("final")
    assert (row["mean"], row["tolerance_high"]) == (expected_score, expected_tolerance)


def test_minimized_metric_has_lowest_mean_as_best():
    task = {"name": "Walk", "metric": "error", "minimize_metric": True}
    create_group("CPO", [5], task=task, tags={"task/error": 1})
    create_group("PPO", [6], task=task, tags={"task/error": 2})
    generate_report()
    assert read_column("final", "group", measure="error", bold=1) == ["CPO"]
    assert read_column("final", "group", measure="return", bold=1) == ["PPO"]


def test_mean_terrain_level_is_listed_but_not_ranked():
    task = {"name": "A1Parkour", "metric": "cleared_level"}
    for agent, (level, cleared) in {"CPO": (1.5, 1), "PPO": (2.5, 0)}.items():
        tags = {"task/mean_terrain_level": level, "task/cleared_level": cleared}
        create_run(agent, agent=agent, task=task, tags=tags)
    generate_report()
    assert read_column("final", "mean", measure="mean_terrain_level", bold=0) == [1.5, 2.5]
    assert read_column("final", "group", measure="cleared_level", bold=1) == ["CPO"]


def test_zero_variance_groups_are_bold_only_if_equal_to_best():
    for agent, score in {"CPO": 0, "EPO": 0, "PPO": -1}.items():
        for seed in (1, 2):
            create_run(f"{agent}{seed}", score, agent=agent, seed=seed)
    generate_report()
    assert read_column("final", "group", bold=1) == ["CPO", "EPO"]


@pytest.mark.parametrize(
    ("task", "metric"),
    [({"name": "AllegroKukaThrow"}, "successes"), ({"name": "A1", "metric": "level"}, "level")],
)
def test_task_metric_has_tolerance_at_table_frame(task, metric):
    tolerance = {TOLERANCE: lambda frame: 0.5 if frame <= 1000 else 0.125}
    create_run("a", frames=1200, task=task, tags={f"task/{metric}": 7, **tolerance})
    create_run("b", agent="PPO", task=task, tags={f"task/{metric}": 9, TOLERANCE: 0.25})
    assert "Tolerances differ" in generate_report()
    assert read_column("final", "mean", measure=metric) == [7, 9]
    assert read_column("final", "tolerance_high", measure=metric) == [0.5, 0.25]
    assert set(read_column("curves", "axis", measure=metric)) == {"frames", "seconds"}


def test_tables_use_common_frame_and_exclude_short_runs(each_read_mode):
    for seed in (1, 2, 3):
        create_run(f"long{seed}", float, 10_000, seed=seed)
    create_run("short", float, 3000, agent="PPO")
    create_run("interrupted", -50, 2000, seed=4, max_frames=10_000)
    create_run("smoke", -50, 200, seed=5)
    page = generate_report()
    assert "Final scores, at frame 3,000" in page
    assert "interrupted ends at frame 2,000" in page
    assert "smoke ends at frame 200" in page
    rows = [(row["group"], row["frame"], row["runs"], row["mean"]) for row in read_rows("final")]
    assert rows == [("CPO", 3000, 3, 3000), ("PPO", 3000, 1, 3000), ("CPO", 10_000, 3, 9900)]
    assert min(read_column("curves", "lowest")) == 100
    assert read_column("runs", "score", run="interrupted") == [""]
