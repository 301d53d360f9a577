"""Computes learning curves, and converts them to plotly.js figures."""

from __future__ import annotations

from html import escape
from typing import Any

import numpy as np

from ensemble_rl.report.grouping import Group
from ensemble_rl.report.run_data import Run

_POINT_COUNT = 160
_STYLES: dict[str, dict[str, Any]] = {
    "band": {"mode": "lines", "line": {"width": 0}, "fill": "toself", "hoverinfo": "skip"},
    "dashed": {"mode": "lines", "line": {"width": 1.2, "dash": "4px,3px"}},
    "solid": {"mode": "lines", "line": {"width": 1.8}},
    "endpoint": {"mode": "markers"},
}


class Curve:
    """Holds the mean and range of a tag over runs, on the axis "frames" or "seconds"."""

    def __init__(self, runs: list[Run], tag: str, axis: str) -> None:
        series = []
        for run in runs:
            frames, values = np.array([entry[:2] for entry in run.series[tag]]).T
            series.append((frames if axis == "frames" else np.interp(frames, *run.clock), values))
        self.x = np.unique(np.concatenate([x for x, _ in series]))
        if len(self.x) > _POINT_COUNT:
            indices = np.searchsorted(self.x, np.linspace(self.x[0], self.x[-1], _POINT_COUNT))
            self.x = np.union1d(self.x[indices], [x[-1] for x, _ in series])
        samples = [np.interp(self.x, x, y, left=np.nan, right=np.nan) for x, y in series]
        self.run_count = np.isfinite(samples).sum(axis=0)
        self.has_all_runs = self.run_count == len(runs)
        self.mean = np.nanmean(samples, axis=0)
        self.low = np.nanmin(samples, axis=0)
        self.high = np.nanmax(samples, axis=0)


def build_figure(curves: dict[Group, Curve], axis: str) -> dict[str, Any]:
    """Return a figure with a band and a line per group. A line is dashed where runs are missing."""
    x_max = max(curve.x[-1] for curve in curves.values())
    scale, unit = choose_time_unit(x_max) if axis == "seconds" else (1, axis)
    traces = []
    for group, curve in curves.items():
        x = curve.x / scale
        parts = {"solid": (x[curve.has_all_runs], curve.mean[curve.has_all_runs])}
        parts["endpoint"] = (x[-1:], curve.mean[-1:])
        if not curve.has_all_runs.all():
            parts["dashed"] = (x, curve.mean)
        if curve.run_count.max() > 1:
            parts["band"] = (np.r_[x, x[::-1]], np.r_[curve.high, curve.low[::-1]])
        for style, (trace_x, trace_y) in parts.items():
            trace = {"x": trace_x.tolist(), "y": trace_y.tolist(), "uid": f"{group.color}-{style}"}
            trace["name"] = escape(group.label, quote=False)  # plotly.js interprets HTML tags.
            traces.append({**trace, "marker": {"color": f"#{group.color}"}, **_STYLES[style]})
    return {"data": traces, "unit": unit}


def choose_time_unit(seconds: float) -> tuple[int, str]:
    """Return the length in seconds and the name of a unit that suits the duration."""
    if seconds >= 3 * 3600:
        return 3600, "hours"
    return (60, "minutes") if seconds >= 180 else (1, "seconds")
