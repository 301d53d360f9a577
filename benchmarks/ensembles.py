"""Compares SAPG, CPO and CPO's options on simulated physics, at CPU scale.

python -m benchmarks.ensembles [--train-dir runs/ensembles] [--tasks Regrasping HalfCheetah]

Finished runs are reused, so the command can be interrupted and restarted.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.defaults.studies import SLOW_FINGERS, SOFT_TABLE_CONTACTS
from benchmarks.jobs import RunLog, train_runs
from benchmarks.markdown import format_header, format_mean_and_error, format_row

_SEEDS = (1, 2, 3)
_CONFIG = "train.params.config."
_SHARED_SETTINGS = (
    "rl_device=cpu",
    "train.params.network.rnn.units=0",
    "train.params.network.mlp.units=[256,128]",
    f"{_CONFIG}diagnostics_interval=5",
    f"{_CONFIG}kl_from=rollout",
    f"{_CONFIG}normalized_value_limit=null",
)
# These runs last a few hundred iterations, and have too few successes to rank the policies.
_EARLY_EVOLUTION = ("evolution.warm_up=20", "evolution.interval=10", "fitness.measure=return")
_ESS_TAG = "ensemble/ess_rate"
_OPTIMIZER_STEPS_TAG = "info/optimiser_steps"


class Variant(NamedTuple):
    label: str
    settings: tuple[str, ...]


class Comparison(NamedTuple):
    settings: tuple[str, ...]
    variants: dict[str, Variant]
    """The variants by run name. The one named "CPO" defines the budget for comparing returns."""
    compares_budgets: bool = False
    """Whether to also compare the returns at equal optimizer steps and at equal CPU time."""


def _build_settings(agent_name: str, *config: str) -> tuple[str, ...]:
    return (f"train={agent_name}", *(_CONFIG + setting for setting in config))


_TARGET_ESS = Variant("CPO, `target_ess_rate=0.9`", _build_settings("CPO", "target_ess_rate=0.9"))
# Regrasping has the papers' 23 actions, so its ESS is comparable with the CPO paper's, but it
# learns little within this frame budget. Returns are therefore compared on HalfCheetah.
_COMPARISONS = {
    "Regrasping": Comparison(
        settings=(
            "task=AllegroKukaRegrasping",
            "task.env.episodeLength=60",
            *SLOW_FINGERS,
            *SOFT_TABLE_CONTACTS,
            "sim=mujoco",
            "num_envs=768",
            f"{_CONFIG}e_clip=0.2",
            f"{_CONFIG}critic_coef=8",
            "max_frames=3000000",
        ),
        variants={
            "SAPG": Variant("SAPG", _build_settings("SAPG")),
            "CPO-0.5": Variant(
                "CPO, λ_f = 0.5", _build_settings("CPO", "forward_kl_temperature=0.5")
            ),
            "CPO": Variant("CPO, λ_f = 0.2", _build_settings("CPO")),
            "CPO-0.05": Variant(
                "CPO, λ_f = 0.05", _build_settings("CPO", "forward_kl_temperature=0.05")
            ),
            "CPO-ess-0.9": _TARGET_ESS,
        },
    ),
    "HalfCheetah": Comparison(
        settings=(
            "task=HalfCheetah-v4",
            "+task.env.max_episode_steps=250",
            "num_envs=384",
            "max_frames=2000000",
        ),
        variants={
            "CPO": Variant("Standard CPO", _build_settings("CPO")),
            "CPO-evolving": Variant(
                "CPO, `evolution.enabled`",
                _build_settings("CPO", "evolution.enabled=True", *_EARLY_EVOLUTION),
            ),
            "CPO-ess-0.9": _TARGET_ESS,
            # It needs more frames to take as many optimizer steps as standard CPO.
            "CPO-one-follower": Variant(
                "CPO, `couple_to_one_follower`",
                (*_build_settings("CPO", "couple_to_one_follower=True"), "max_frames=3.2e6"),
            ),
        },
        compares_budgets=True,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-dir", type=Path, default=Path("runs/ensembles"))
    parser.add_argument("--tasks", nargs="+", choices=_COMPARISONS, default=list(_COMPARISONS))
    options = parser.parse_args()
    for task in options.tasks:
        comparison = _COMPARISONS[task]
        train_directory = options.train_dir / task
        shared_settings = [*_SHARED_SETTINGS, *comparison.settings]
        settings_by_name = {
            f"{name}_{seed}": [*shared_settings, *variant.settings, f"seed={seed}"]
            for name, variant in comparison.variants.items()
            for seed in _SEEDS
        }
        train_runs(train_directory, settings_by_name)

        runs_by_label = {
            variant.label: [RunLog(train_directory / f"{name}_{seed}") for seed in _SEEDS]
            for name, variant in comparison.variants.items()
        }
        cpo_runs = runs_by_label[comparison.variants["CPO"].label]
        print(f"\n## {task}\n")
        _print_diagnostics_table(runs_by_label, cpo_runs[0].frame_count)
        if comparison.compares_budgets:
            _print_budget_table(runs_by_label, cpo_runs)


def _print_diagnostics_table(
    runs_by_label: Mapping[str, Sequence[RunLog]], frame_budget: float
) -> None:
    """Print the diagnostics of the second half of each run, and the return at `frame_budget`."""
    labels = ("ESS rate", "ESS minimum, maximum", "IS deviation", "Nearest is leader", "Return")
    print(format_header("Agent", *labels))
    for label, runs in runs_by_label.items():
        ess_rates = np.concatenate([run.get_final_values(_ESS_TAG, 0.5) for run in runs])
        row = format_row(
            label,
            _format_second_half_mean(runs, _ESS_TAG),
            f"{ess_rates.min():.2f}, {ess_rates.max():.2f}",
            _format_second_half_mean(runs, "ensemble/is_deviation"),
            _format_second_half_mean(runs, "ensemble/nearest_is_leader"),
            _format_return(runs, [frame_budget] * len(runs), frame_budget),
        )
        print(row)


def _print_budget_table(
    runs_by_label: Mapping[str, Sequence[RunLog]], cpo_runs: Sequence[RunLog]
) -> None:
    """Print each variant's return at the frames, optimizer steps and CPU time of `cpo_runs`."""
    frame_budget = cpo_runs[0].frame_count
    step_budget = cpo_runs[0].get_series(_OPTIMIZER_STEPS_TAG).values[-1]
    seconds_budget = float(np.mean([run.cpu_seconds for run in cpo_runs]))
    print(f"\nCPO takes {step_budget:,.0f} optimizer steps and {seconds_budget:.0f} CPU seconds.\n")
    labels = ("Equal frames", "Equal steps", "Equal time", "ESS rate", "Frames/s")
    print(format_header("Agent", *labels))
    for label, runs in runs_by_label.items():
        step_series = [run.get_series(_OPTIMIZER_STEPS_TAG) for run in runs]
        frames_at_steps = [np.interp(step_budget, steps, frames) for frames, steps in step_series]
        frames_at_time = [
            run.frame_count * min(1, seconds_budget / run.cpu_seconds) for run in runs
        ]
        row = format_row(
            label,
            _format_return(runs, [frame_budget] * len(runs), frame_budget),
            _format_return(runs, frames_at_steps, frame_budget),
            _format_return(runs, frames_at_time, frame_budget),
            _format_second_half_mean(runs, _ESS_TAG),
            format_mean_and_error([run.frame_count / run.cpu_seconds for run in runs], 0),
        )
        print(row)


def _format_return(runs: Sequence[RunLog], end_frames: Sequence[float], frame_budget: float) -> str:
    """Format the leader's mean return in the `frame_budget / 10` frames before each end frame."""
    returns = [
        run.get_values_between("rewards/step", end_frame - frame_budget / 10, end_frame).mean()
        for run, end_frame in zip(runs, end_frames, strict=True)
    ]
    return format_mean_and_error(returns, 0)


def _format_second_half_mean(runs: Sequence[RunLog], tag: str) -> str:
    return format_mean_and_error([run.get_final_values(tag, 0.5).mean() for run in runs], 2)


if __name__ == "__main__":
    main()
