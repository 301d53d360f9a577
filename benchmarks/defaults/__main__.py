"""Trains the eight runs of a study, one per core, and prints the effect of each factor.

python -m benchmarks.defaults STUDY [--train-dir DIR] [key=value ...]

The settings, such as max_frames and num_envs, apply to every run. Finished runs are reused.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.defaults.effects import print_effects
from benchmarks.defaults.studies import STUDIES
from benchmarks.jobs import RunLog, train_runs

_FINAL_FRACTIONS = {"Mean over the whole run": 1.0, "Mean over the last 20%": 0.2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--train-dir", type=Path, default=Path("runs/defaults"))
    options = parser.parse_intermixed_args()
    study = STUDIES[options.study]
    train_directory = options.train_dir / options.study
    settings_by_name = {
        name: [*settings, *options.settings] for name, settings in study.list_runs().items()
    }
    train_runs(train_directory, settings_by_name)
    runs = [RunLog(train_directory / name) for name in settings_by_name]
    for title, fraction in _FINAL_FRACTIONS.items():
        print(f"\n{title}")
        means_by_tag = {
            tag: [float(run.get_final_values(tag, fraction).mean()) for run in runs]
            for tag in study.digits_by_tag
        }
        print_effects(study, means_by_tag)


if __name__ == "__main__":
    main()
