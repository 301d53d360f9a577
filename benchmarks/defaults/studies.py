"""Defines each study's settings and factors, and the design that assigns factors to runs."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

_CONFIG = "train.params.config."
_CONTACTS = "task.env.contacts."
_DRIVE = "task.env.fingerDrive."
SLOW_FINGERS = (
    f"{_DRIVE}stiffness=40",
    f"{_DRIVE}damping=5",
    f"{_DRIVE}armature=0.01",
    f"{_DRIVE}speedLimit=null",
)
SOFT_CONTACTS = (
    f"{_CONTACTS}integrator=implicitfast",
    f"{_CONTACTS}cone=pyramidal",
    f"{_CONTACTS}timeConstant=0.02",
    f"{_CONTACTS}torsionalFriction=0",
)
RIGID_CONTACTS = (
    f"{_CONTACTS}integrator=discrete",
    f"{_CONTACTS}cone=elliptic",
    f"{_CONTACTS}timeConstant=0.01",
    f"{_CONTACTS}torsionalFriction=0.01",
)
SOFT_TABLE_CONTACTS = (*SOFT_CONTACTS, "task.env.tableFrictionDamping=null")

# A two-level factorial design, with a row per run and a column per factor. Each column is true in
# four of the eight rows and the columns are orthogonal, so every run contributes to every estimate.
DESIGN = [(a, b, c, a ^ b ^ c) for a, b, c in product((False, True), repeat=3)]


class Factor(NamedTuple):
    reference: tuple[str, ...]
    """The settings that are closest to the authors' code."""
    alternative: tuple[str, ...]


class Study(NamedTuple):
    settings: tuple[str, ...]
    factors: dict[str, Factor]
    """The factors by label. `DESIGN` has columns for at most four."""
    digits_by_tag: dict[str, int]
    """The TensorBoard scalars to tabulate, each with its number of decimals."""

    def list_runs(self) -> dict[str, list[str]]:
        """Return the settings of each row of `DESIGN`, by run name. Each has its own seed."""
        runs = {}
        for seed, levels in enumerate(DESIGN, start=1):
            settings = [*self.settings, f"seed={seed}"]
            for factor, is_alternative in zip(self.factors.values(), levels, strict=False):
                settings += factor.alternative if is_alternative else factor.reference
            runs[f"seed-{seed}"] = settings
        return runs


def _create_factor(key: str, reference: object, alternative: object) -> Factor:
    return Factor((f"{_CONFIG}{key}={reference}",), (f"{_CONFIG}{key}={alternative}",))


_LEARNER_FACTORS = {
    "Unclamped values": _create_factor("normalized_value_limit", 5, "null"),
    "On-policy KL": _create_factor("kl_from", "with_off_policy", "previous_pass"),
}
_SMALL_NETWORK = ("train.params.network.rnn.units=0", "train.params.network.mlp.units=[256,128]")
_KUKA_STUDY = Study(
    (
        "task=AllegroKukaRegrasping",
        "train=SAPG",
        *_SMALL_NETWORK,
        # With these three settings, the policy starts to lift within a few hundred iterations.
        "task.env.episodeLength=100",
        f"{_CONFIG}e_clip=0.2",
        f"{_CONFIG}mini_epochs=4",
    ),
    {
        "Slow fingers": Factor((), SLOW_FINGERS),
        "Soft contacts": Factor(RIGID_CONTACTS, SOFT_TABLE_CONTACTS),
        **_LEARNER_FACTORS,
    },
    {"rewards/step": 0, "task/lifted": 3, "task/held": 4},
)
# With one cube near one start pose, the policy learns to lift in about 2M frames.
_ONE_CUBE = (
    "task.env.randomizeObjectDimensions=False",
    "task.env.objectBaseSize=0.07",
    "task.env.resetPositionNoiseX=0.02",
    "task.env.resetPositionNoiseY=0.02",
    "task.env.resetDofPosRandomIntervalArm=0.01",
    "task.env.forceScale=0",
    "task.env.episodeLength=80",
)
STUDIES = {
    "kuka": _KUKA_STUDY,
    "cube": _KUKA_STUDY._replace(settings=(*_KUKA_STUDY.settings, *_ONE_CUBE)),
    "epo": Study(
        ("task=HalfCheetah-v4", "train=EPO"),
        {
            "3-step targets": _create_factor("value_target_steps", "null", 3),
            "Mixed sample": _create_factor("off_policy_mixed", False, True),
            "Clip around μ": _create_factor("off_policy_clip", "one", "mu"),
        },
        {"rewards/step": 0},
    ),
    "shadow": Study(
        (
            "task=ShadowHand",
            "train=CPO",
            *_SMALL_NETWORK,
            f"{_CONFIG}discriminator_units=[256,128]",
            f"{_CONFIG}mini_epochs=3",
            f"{_CONFIG}diagnostics_interval=5",
        ),
        {
            "Discriminator": _create_factor("adversarial_reward_coef", 0, 0.01),
            "Soft contacts": Factor(RIGID_CONTACTS, SOFT_CONTACTS),
            **_LEARNER_FACTORS,
        },
        {"rewards/step": 0, "task/successes": 2, "ensemble/ess_rate": 2},
    ),
}
