"""Domain randomization of masses, friction and drive gains, sampled once per run."""

from __future__ import annotations

from dataclasses import replace

import mujoco
import numpy as np

from isaacgymenvs_tasks.sim.scene import Scene, build_variants
from isaacgymenvs_tasks.tasks.settings import FACTOR_KEYS, RandomizationSettings

# Each variant costs one mj_setConst call. Additional environments reuse variants.
_MAX_VARIANTS = 4096
_SCALED_FIELDS = (
    "body_mass",
    "body_inertia",
    "geom_friction",
    "pair_friction",
    "actuator_gainprm",
    "actuator_biasprm",
)


def randomize_scene(
    scene: Scene, settings: RandomizationSettings, num_envs: int, seed: int
) -> Scene:
    """Return `scene` with variants whose parameters are scaled by uniformly sampled factors."""
    if all(getattr(settings, key) == [1, 1] for key in FACTOR_KEYS):
        return scene
    generator = np.random.default_rng(seed)
    base_values = {name: getattr(scene.model, name)[None] for name in _SCALED_FIELDS}
    base_values.update(scene.variants)
    # With a multiple of the scene's variant count, each environment keeps its original variant.
    num_base_variants = max(map(len, base_values.values()))
    num_variants = min(num_envs, max(1, _MAX_VARIANTS // num_base_variants) * num_base_variants)

    def sample_factors(bounds: list[float], count: int) -> np.ndarray:
        return generator.uniform(bounds[0], bounds[1], count)

    def apply_variant(model: mujoco.MjModel, index: int) -> None:
        for name, rows in base_values.items():
            getattr(model, name)[:] = rows[index % len(rows)]
        masses = sample_factors(settings.mass, model.nbody)
        model.body_mass *= masses
        model.body_inertia *= masses[:, None]
        # A contact uses the larger of its geoms' frictions, so all geoms share one factor.
        friction = sample_factors(settings.friction, 1)
        model.geom_friction[:, 0] *= friction
        model.pair_friction[:, :2] *= friction  # An explicit pair ignores its geoms' friction.
        stiffness = sample_factors(settings.stiffness, model.nu)
        model.actuator_gainprm[:, 0] *= stiffness
        model.actuator_biasprm[:, 1] *= stiffness
        model.actuator_biasprm[:, 2] *= sample_factors(settings.damping, model.nu)

    variants = build_variants(scene.model, range(num_variants), apply_variant, base_values)
    return replace(scene, variants=variants)
