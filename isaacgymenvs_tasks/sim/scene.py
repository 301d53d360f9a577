"""A simulator's input: a model, and the fields that differ between environments."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Callable, Iterable, TypeVar

import mujoco
import numpy as np

Variant = TypeVar("Variant")

# The fields that change when a body is resized, including those that mj_setConst derives.
_SHAPE_FIELDS = (
    "geom_size",
    "geom_aabb",
    "geom_rbound",
    "bvh_aabb",
    "body_mass",
    "body_subtreemass",
    "body_inertia",
    "body_invweight0",
    "dof_invweight0",
    "dof_M0",
)


@dataclass
class Scene:
    model: mujoco.MjModel
    substeps: int
    """The number of physics steps per control step."""
    max_contacts: int
    """Warp's contact buffer size, as an average per environment."""
    max_constraints: int
    """Warp's constraint buffer size, in rows per environment."""
    variants: dict[str, np.ndarray] = field(default_factory=dict)
    """The values [variants, ...] of MjModel fields. Environment i uses variant i % variants."""
    exposes_dynamics: bool = False
    """Whether every step also updates the fields that a `KinematicChain` reads."""
    editable: tuple[str, ...] = ()
    """The MjModel fields that each environment has its own copy of, which the task can modify."""

    def copy_model(self, env_index: int) -> mujoco.MjModel:
        """Return a copy of the model with the variant of environment `env_index`."""
        model = copy.copy(self.model)
        for name, rows in self.variants.items():
            getattr(model, name)[:] = rows[env_index % len(rows)]
        return model


def build_variants(
    model: mujoco.MjModel,
    variants: Iterable[Variant],
    apply_variant: Callable[[mujoco.MjModel, Variant], None],
    extra_fields: Iterable[str] = (),
) -> dict[str, np.ndarray]:
    """Return the model fields [variants, ...] that `apply_variant` produces for each variant."""
    variant_model = copy.copy(model)
    data = mujoco.MjData(variant_model)
    rows: dict[str, list[np.ndarray]] = {name: [] for name in (*_SHAPE_FIELDS, *extra_fields)}
    for variant in variants:
        apply_variant(variant_model, variant)
        mujoco.mj_setConst(variant_model, data)
        for name, values in rows.items():
            values.append(getattr(variant_model, name).copy())
    return {name: np.stack(values) for name, values in rows.items()}
