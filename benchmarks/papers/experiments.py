"""Defines the runs of each experiment. Seeds and settings are fixed here before training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from benchmarks.defaults.studies import SOFT_CONTACTS

_CONFIG = "train.params.config."


class Run(NamedTuple):
    task: str
    variant: str
    seed: int
    settings: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.task}_{self.variant.replace(' ', '-')}_{self.seed}"

    @property
    def arguments(self) -> list[str]:
        """The command-line settings, which are also the run's key in results.jsonl."""
        return [f"task={self.task}", f"seed={self.seed}", *self.settings]


def _build_settings(agent_name: str, *config: str) -> tuple[str, ...]:
    return (f"train={agent_name}", *(_CONFIG + setting for setting in config))


_CAPO_VARIANTS = {
    **{
        name: _build_settings(name)
        for name in ("PPO", "CAPO", "CAPOAvg", "BestOfK", "PPOSWA", "TRPO")
    },
    "PPO 40 epochs": _build_settings("PPO", "mini_epochs=40", "target_kl=null"),
    "PPO no early stop": _build_settings("PPO", "target_kl=null"),
    "CAPO one expert": _build_settings("CAPO", "experts=1"),
    "CAPO one expert no early stop": _build_settings("CAPO", "experts=1", "target_kl=null"),
}
_CONTROL_VARIANTS = (
    "CAPO",
    "CAPO one expert",
    "CAPO one expert no early stop",
    "PPO",
    "PPO no early stop",
)
EPOCH_COUNTS = (2, 10, 40)
# The natural gradient solver's settings, by suffix of the variant name. The CAPO paper specifies no
# solver for its Table 1. The rough solver is the one that its TRPO baseline uses.
SOLVERS = {"": (), " rough": ("fisher.damping=0.1", "fisher.iterations=10")}
# The papers' runs have 24,576 environments and 2e10 frames.
_NUM_ENVS = 768
_SMALL_SCALE = (
    "sim=mujoco",
    f"num_envs={_NUM_ENVS}",
    "max_frames=5e6",
    "train.params.network.mlp.units=[256,128]",
    *(_CONFIG + setting for setting in ("horizon_length=16", "mini_epochs=4")),
    f"{_CONFIG}diagnostics_interval=10",
    f"{_CONFIG}normalized_value_limit=null",
    f"{_CONFIG}kl_from=previous_pass",
)
_TASK_SETTINGS = {"Humanoid": (), "AllegroHand": SOFT_CONTACTS}
_EPO_PAPER_UPDATE = ("value_target_steps=3", "off_policy_mixed=True", "off_policy_clip=mu")
_SMALL_DISCRIMINATOR = "discriminator_units=[256,128]"
_ENSEMBLE_VARIANTS = {
    "PPO": _build_settings("PPO"),
    "SAPG": _build_settings("SAPG"),
    "CPO": _build_settings("CPO", _SMALL_DISCRIMINATOR),
    # With the published intervals, no selection would occur within 400 iterations.
    "EPO": _build_settings(
        "EPO",
        "evolution.warm_up=50",
        "evolution.interval=20",
        "fitness.measure=return",
        *_EPO_PAPER_UPDATE,
    ),
    "PBT": _build_settings(
        "PBT",
        "fitness.measure=return",
        *(f"population.{key}_frames=100000" for key in ("interval", "initial_delay", "grace")),
    ),
    # CPO trains on twice the rollout's samples in 8 minibatches. SAPG trains on 7/6 of them.
    "SAPG equal steps": _build_settings("SAPG", f"minibatch_size={16 * _NUM_ENVS * 7 // 6 // 8}"),
    "CPO no KL": _build_settings("CPO", _SMALL_DISCRIMINATOR, "coupling_coef=0"),
    "CPO no adversary": _build_settings("CPO", "adversarial_reward_coef=0"),
}


def _list_capo_runs(tasks: Sequence[str], variants: Sequence[str], seed_count: int) -> list[Run]:
    return [
        Run(f"{task}-v4", variant, seed, _CAPO_VARIANTS[variant])
        for task in tasks
        for variant in variants
        for seed in range(1, seed_count + 1)
    ]


def _list_epoch_runs() -> Iterator[Run]:
    for (suffix, solver_config), epoch_count in product(SOLVERS.items(), EPOCH_COUNTS):
        config = (f"mini_epochs={epoch_count}", "target_kl=null", "fisher.interval=10")
        settings = _build_settings("PPO", *config, *solver_config)
        for seed in (1, 2, 3):
            yield Run("Hopper-v4", f"{epoch_count} epochs{suffix}", seed, settings)


def _list_ensemble_runs() -> Iterator[Run]:
    for task, task_settings in _TASK_SETTINGS.items():
        for variant, variant_settings in _ENSEMBLE_VARIANTS.items():
            # Humanoid has no adversarial reward, so its ablations would duplicate CPO and SAPG.
            if task == "Humanoid" and variant.startswith("CPO no"):
                continue
            settings = (*_SMALL_SCALE, *task_settings, *variant_settings)
            if task == "AllegroHand" and variant in ("CPO", "CPO no KL"):
                settings += (f"{_CONFIG}adversarial_reward_coef=0.001",)
            yield from (Run(task, variant, seed, settings) for seed in (1, 2, 3))


EXPERIMENTS = {
    "capo": [
        *_list_capo_runs(
            ("Walker2d", "HalfCheetah", "Hopper", "Ant"), ("CAPO", "PPO", "CAPOAvg"), 5
        ),
        *_list_capo_runs(("Walker2d",), ("BestOfK", "PPOSWA", "TRPO", "PPO 40 epochs"), 3),
        *_list_capo_runs(("HumanoidStandup", "Humanoid"), ("CAPO", "PPO"), 3),
    ],
    "control": _list_capo_runs(("Humanoid",), _CONTROL_VARIANTS, 3),
    "epochs": list(_list_epoch_runs()),
    "ensembles": list(_list_ensemble_runs()),
}
