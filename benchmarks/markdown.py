"""Formats the Markdown tables that the benchmarks print."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*labels: str, text_columns: int = 1) -> str:
    """Return the two header lines. Columns after the first `text_columns` are right-aligned."""
    alignments = "---|" * text_columns + "--:|" * (len(labels) - text_columns)
    return f"{format_row(*labels)}\n|{alignments}"


def compute_standard_error(values: Sequence[float] | np.ndarray) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def format_mean_and_error(values: Sequence[float] | np.ndarray, digits: int) -> str:
    """Return "mean ± standard error", each with `digits` decimals."""
    return f"{np.mean(values):,.{digits}f} ± {compute_standard_error(values):,.{digits}f}"
