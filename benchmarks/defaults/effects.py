"""Estimates the main effects of a factorial study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.defaults.studies import DESIGN, Study
from benchmarks.markdown import format_header, format_row


def estimate_effects(results: Sequence[float], factor_count: int) -> tuple[np.ndarray, float]:
    """Return each factor's least-squares effect, and the standard error that they share.

    The residual includes interactions between factors as well as the variance over seeds.
    """
    run_count = len(DESIGN)
    design_matrix = np.column_stack((np.ones(run_count), np.array(DESIGN)[:, :factor_count]))
    coefficients, (squared_error,), *_ = np.linalg.lstsq(design_matrix, np.array(results))
    variance = squared_error / (run_count - factor_count - 1)
    return coefficients[1:], float(np.sqrt(4 * variance / run_count))


def print_effects(study: Study, results: Mapping[str, Sequence[float]]) -> None:
    """Print a Markdown table. `results` has one value for each row of `DESIGN`, by tag."""
    print(
        format_header("Alternative", "Tag", "Without it", "With it", "Difference", text_columns=2)
    )
    for tag, digits in study.digits_by_tag.items():
        effects, error = estimate_effects(results[tag], len(study.factors))
        for name, effect in zip(study.factors, effects, strict=True):
            means = np.mean(results[tag]) + effect * np.array([-0.5, 0.5])
            mean_cells = [f"{mean:.{digits}f}" for mean in means]
            print(format_row(name, tag, *mean_cells, f"{effect:+.{digits}f} ± {error:.{digits}f}"))
    for tag, digits in study.digits_by_tag.items():
        print(f"{tag} by seed: {', '.join(f'{value:.{digits}f}' for value in results[tag])}")
