import html
import json
import os
import re

from markupsafe import escape
from plotly.offline import get_plotlyjs

from ensemble_rl.report import page as page_module
from ensemble_rl.report import run_data
from tests.report.helpers import (
    KL_MATRIX,
    create_gray_image,
    create_run,
    extract_figures,
    extract_images,
    generate_report,
    read_column,
)


def test_page_inlines_plotly_and_references_no_external_resource(monkeypatch):
    monkeypatch.setattr(page_module, "get_plotlyjs", get_plotlyjs)
    create_run("a", tags={KL_MATRIX: create_gray_image})
    before, after = generate_report().split(f"<script>{get_plotlyjs()}</script>")
    assert not re.search(r'<script |<link|https?:|url\(|src="(?!data:)', before + after)


def test_user_text_stays_text_in_html_and_csv():
    ambiguous = ["007", "1e3", "=1+1", "-x", "@a", "+b", "TRUE", "Mar-1", "'a", " =1"]
    plain = ["<script>alert(1)<", 'é "x", y', "a\nb", "marathon_1"]
    for seed, name in enumerate([*ambiguous, *plain]):
        create_run(name, seed=seed, agent="=<i>'", task={"name": "@<u>"})
    os.rename(create_run("latin", seed=99), b"runs/\xe9")
    page = generate_report()
    expected = {*(f"'{name}" for name in ambiguous), *plain}
    assert set(read_column("runs", "run", task="'@<u>", group="'=<i>'")) == expected
    assert all(f"<b>{escape(name)}</b>" in page for name in [*ambiguous, *plain])
    assert re.findall("<script|<i>|<u>", page) == ["<script"] * 2  # plotly.js and its caller
    assert {trace["name"] for trace in extract_figures(page)[0]["data"]} == {"=&lt;i&gt;'"}


def test_heat_maps_span_the_run_and_respect_the_size_limit(monkeypatch):
    for name in ("CPO1", "CPO2", "SAPG1"):
        create_run(name, agent=name[:-1], seed=int(name[-1]), tags={KL_MATRIX: create_gray_image})
    assert [image[0, 0, 0] for image in extract_images(generate_report())] == [1, 4, 7, 10] * 3
    monkeypatch.setattr(page_module, "MAX_HEAT_MAP_BYTES", 700)
    page = generate_report()
    assert len(extract_images(page)) == 8
    assert "the heat maps of CPO2 are omitted" in page


def test_evolution_events_are_counted_and_sampled(monkeypatch):
    event = {"replaced": 1, "parents": [0, 2], "fitness": [float("nan"), -3.5, 9]}
    lines = [
        json.dumps({"iteration": 1, "frame": frame, **event, "settings": {"gamma": 0.97}})
        for frame in range(1000, 4000)
    ]
    (create_run("a", agent="PBT") / "events.jsonl").write_text("\n".join(lines))
    for count in ("· 3,000 events", "· about 3,000 events"):
        page = generate_report()
        assert count in page
        cells = html.unescape(" | ".join(re.findall(r"(?s)<td>\s*(.*?)</td>", page)))
        assert cells.count("1 | 0, 2 | -3.5 / 9 | gamma=0.97") == 12
        assert "1 | 1,000 | 1" in cells
        assert "1 | 3,999 | 1" in cells
        monkeypatch.setattr(run_data, "MAX_UNSAMPLED_JSON_BYTES", 0)


def test_malformed_event_fields_do_not_abort_the_report():
    events = [{"frame": 1, "parents": None, "fitness": 3}, {"frame": 2, "fitness": [1.0, None]}]
    (create_run("a") / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    assert "2 events" in generate_report()
