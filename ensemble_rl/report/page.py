"""Renders the HTML page from templates/page.html."""

from __future__ import annotations

from base64 import b64encode
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from urllib.parse import quote

import jinja2
from plotly.offline import get_plotlyjs

from ensemble_rl.report.comparison import Comparison
from ensemble_rl.report.plots import build_figure, choose_time_unit
from ensemble_rl.report.run_data import TERRAIN_LEVEL, Run, flatten, get_metric_name, select_evenly

MAX_HEAT_MAP_BYTES = 3_000_000
_ENVIRONMENT = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
_ENVIRONMENT.filters.update(
    b64encode=b64encode,
    commas=lambda number, spec="": format(number, f",{spec}"),
    metric_name=get_metric_name,
    quote=partial(quote, errors="surrogateescape"),
    significant=lambda value: f"{value:.4g}" if isinstance(value, float) else value,
)
_ENVIRONMENT.globals.update(build_figure=build_figure, choose_time_unit=choose_time_unit)
_ENVIRONMENT.globals.update(
    flatten=flatten, select_evenly=select_evenly, TERRAIN_LEVEL=TERRAIN_LEVEL
)


def render_page(tasks: list[Comparison], skipped: list[str], csv_paths: list[Path]) -> str:
    return _ENVIRONMENT.get_template("page.html").render(
        tasks=tasks,
        skipped=skipped,
        csv_paths=csv_paths,
        heat_map_runs=_select_heat_map_runs(tasks),
        plotly_js=get_plotlyjs(),
    )


def _select_heat_map_runs(tasks: list[Comparison]) -> set[Run]:
    """Return the runs whose heat maps fit on the page, taking each group's first run first."""
    groups = [group for task in tasks for group in task.groups]
    queues = [[run for run in group.runs if run.heat_maps] for group in groups]
    selected = set()
    free_bytes = MAX_HEAT_MAP_BYTES
    for run in filter(None, chain.from_iterable(zip_longest(*queues))):
        if (size := sum(len(entry.value) for entry in run.heat_maps)) <= free_bytes:
            selected.add(run)
            free_bytes -= size
    return selected
