"""Trains the runs missing from results.jsonl, and regenerates docs/papers.md's tables and plots.

python -m benchmarks.papers [capo control epochs ensembles] [--only TEXT] [--no-training]
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from benchmarks.jobs import train_runs
from benchmarks.papers import records, tables
from benchmarks.papers.experiments import EXPERIMENTS

_TABLE_FORMATTERS = {
    "capo": tables.format_capo_table,
    "control": tables.format_control_table,
    "epochs": tables.format_epochs_table,
    "ensembles": tables.format_ensembles_table,
}
_PAGE_PATH = Path(__file__).parents[2] / "docs/papers.md"


def _update_page(experiment: str, groups: tables.Groups) -> None:
    """Print an experiment's table, replace the table after its marker, and save its plot."""
    table = "\n".join(_TABLE_FORMATTERS[experiment](groups))
    print(table)
    table_pattern = f"(?<=<!-- {experiment} -->\n\n)[^\n]+(\n[|].*)*"
    _PAGE_PATH.write_text(re.sub(table_pattern, table, _PAGE_PATH.read_text("utf-8")), "utf-8")
    tables.plot_learning_curves(groups, _PAGE_PATH.with_suffix("") / f"{experiment}.png")


def _train_missing_runs(experiments: list[str], name_filter: str, train_directory: Path) -> None:
    stored_records = records.load_records()
    missing_runs = {
        run.name: run
        for experiment in experiments
        for run in EXPERIMENTS[experiment]
        if name_filter in run.name and tuple(run.arguments) not in stored_records
    }
    train_runs(
        train_directory,
        {name: run.arguments for name, run in missing_runs.items()},
        on_finished=lambda name: records.append_record(missing_runs[name], train_directory / name),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", choices=EXPERIMENTS)
    parser.add_argument("--train-dir", type=Path, default=Path("runs/papers"))
    parser.add_argument("--only", default="", help="train only runs whose name contains this text")
    parser.add_argument("--no-training", action="store_true")
    options = parser.parse_args()
    experiments = options.experiments or list(EXPERIMENTS)
    if not options.no_training:
        _train_missing_runs(experiments, options.only, options.train_dir)
    for experiment in experiments:
        groups = tables.load_complete_groups(EXPERIMENTS[experiment])
        run_count = sum(map(len, groups.values()))
        print(f"\n## {experiment}: {run_count} of {len(EXPERIMENTS[experiment])} runs\n")
        if groups:
            _update_page(experiment, groups)


if __name__ == "__main__":
    main()
