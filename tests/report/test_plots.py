from tests.report.helpers import (
    ELAPSED,
    ESS,
    create_run,
    extract_figures,
    generate_report,
    read_column,
    read_rows,
)


def index_traces(figure):
    return {trace["uid"].partition("-")[2]: trace for trace in figure["data"]}


def test_curves_have_mean_and_range_over_frames_and_time():
    for seed, frames in ((1, 1000), (3, 600)):
        tags = {ELAPSED: lambda frame: frame / 10, ESS: seed / 4}
        create_run(f"s{seed}", lambda frame, seed=seed: seed * frame, frames, seed=seed, tags=tags)
    page = generate_report()
    for axis, position in (("frames", 500), ("seconds", 50)):
        (row,) = read_rows("curves", measure="return", axis=axis, position=position)
        assert [row[key] for key in ("runs", "lowest", "mean", "highest")] == [2, 500, 1000, 1500]
    assert read_column("curves", "runs", measure="return", position=700) == [1]
    assert read_column("curves", "mean", measure="ess_rate", position=100) == [0.5]

    traces = index_traces(extract_figures(page)[0])
    assert traces["solid"]["x"] == [100, 200, 300, 400, 500, 600]
    assert traces["solid"]["y"] == [200, 400, 600, 800, 1000, 1200]
    assert traces["dashed"]["y"][6:] == [700, 800, 900, 1000]
    band = zip(traces["band"]["x"], traces["band"]["y"])
    assert [y for x, y in band if x == 500] == [1500, 500]


def test_line_is_dashed_if_seeds_never_overlap_in_time():
    create_run("a", tags={ELAPSED: lambda frame: frame / 100})
    create_run("b", seed=2, tags={ELAPSED: lambda frame: 60 + frame / 100})
    over_frames, over_time = map(index_traces, extract_figures(generate_report()))
    assert len(over_frames["solid"]["x"]) == 10
    assert "dashed" not in over_frames
    assert over_time["solid"]["x"] == []
    assert len(over_time["dashed"]["x"]) == 20


def test_time_axis_uses_hours_for_long_runs():
    create_run("a", tags={ELAPSED: lambda frame: 36 * frame})
    _, over_time = extract_figures(generate_report())
    assert over_time["unit"] == "hours"
    assert index_traces(over_time)["endpoint"]["x"] == [10]
