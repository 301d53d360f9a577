"""The robot, its sensors, the terrain geoms and each environment's randomized dynamics."""

from __future__ import annotations

from dataclasses import replace

import mujoco
import numpy as np

from isaacgymenvs_tasks.robots import a1, collision
from isaacgymenvs_tasks.sim.scene import Scene, build_variants
from isaacgymenvs_tasks.tasks import scenery
from isaacgymenvs_tasks.tasks.parkour.settings import ParkourSettings
from isaacgymenvs_tasks.tasks.parkour.terrain import GEOM_FIELDS
from isaacgymenvs_tasks.tasks.parkour.tiles import NUM_BOXES

CONTROL_DT = 0.02
FEET = tuple(f"{leg}_foot" for leg in a1.LEGS)
PENALIZED_GEOMS = ("base", *(f"{leg}_{part}" for leg in a1.LEGS for part in ("thigh", "calf")))
_MAX_VARIANTS = 4096  # Additional environments reuse variants.
_RANDOMIZED_FIELDS = ("body_ipos", "geom_friction", "actuator_gainprm", "actuator_biasprm")
_NET_FORCE = (1 << mujoco.mjtConDataField.mjCONDATA_FORCE.value, 3, 1)  # data, reduction, slots
_CONTACT_TIME_CONSTANT = 0.01  # With MuJoCo's 0.02, the whole foot penetrates on landing.


def build_parkour_scene(settings: ParkourSettings, num_envs: int) -> Scene:
    spec = scenery.create_world_spec(settings, CONTROL_DT)
    spec.default.geom.solref[0] = _CONTACT_TIME_CONSTANT
    # A pyramidal cone softens with friction: at 2, a standing foot penetrates by 5 mm.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    _add_ground(spec)
    scenery.add_camera(a1.add_a1(spec), (-0.5, -1.7, 0.7), (0.45, 0, -0.15))
    _add_sensors(spec)
    model = spec.compile()
    # MuJoCo ignores the pose of a geom that was compiled with the same frame as its body.
    model.geom_sameframe[model.geom_bodyid == model.body("ground").id] = 0
    scene = scenery.scene_of(model, settings, _sample_dynamics_variants(model, settings, num_envs))
    return replace(scene, editable=GEOM_FIELDS)


def read_dynamics_parameters(scene: Scene, num_envs: int) -> np.ndarray:
    """Return each environment's added mass, center of mass shift, friction and gains [N, 29]."""
    model = scene.model
    base = scene.model.body("base").id
    rows = scene.variants
    parameters = (
        rows["body_mass"][:, base, None] - model.body_mass[base],
        rows["body_ipos"][:, base] - model.body_ipos[base],
        rows["geom_friction"][:, 0, :1],
        rows["actuator_gainprm"][..., 0] / a1.STIFFNESS - 1,
        -rows["actuator_biasprm"][..., 2] / a1.DAMPING - 1,
    )
    return np.concatenate([values[np.arange(num_envs) % len(values)] for values in parameters], 1)


def _add_ground(spec: mujoco.MjSpec) -> None:
    # Warp places the geoms of a fixed body only once, and those of a mocap body in every step.
    ground = spec.worldbody.add_body(name="ground", mocap=True)
    scenery.add_floor(spec)
    floor = spec.geom("floor")
    attributes = {"type": floor.type, "size": floor.size.copy(), "material": floor.material}
    spec.delete(floor)
    ground.add_geom(name="floor", **attributes, **collision.FIXTURE)
    for index in range(NUM_BOXES):
        shade = 1 - 0.12 * (index % 2)
        ground.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=(0, 0, -10),
            size=(0.1, 0.1, 0.1),
            rgba=(0.85 * shade, 0.62 * shade, 0.36 * shade, 1),
            **collision.FIXTURE,
        )


def _add_sensors(spec: mujoco.MjSpec) -> None:
    sensor_types = mujoco.mjtSensor
    object_types = mujoco.mjtObj
    for foot in FEET:
        scenery.add_frame_sensor(spec, foot, "position")
    for geom in (*FEET, *PENALIZED_GEOMS):
        spec.add_sensor(
            name=f"{geom}_force",
            type=sensor_types.mjSENS_CONTACT,
            objtype=object_types.mjOBJ_GEOM,
            objname=geom,
            intprm=_NET_FORCE,
        )
    for drive in spec.actuators:
        spec.add_sensor(
            name=f"{drive.name}_torque",
            type=sensor_types.mjSENS_ACTUATORFRC,
            objtype=object_types.mjOBJ_ACTUATOR,
            objname=drive.name,
        )


def _sample_dynamics_variants(
    nominal: mujoco.MjModel, settings: ParkourSettings, num_envs: int
) -> dict[str, np.ndarray]:
    """Return model fields [variants, ...] with randomized mass, friction and drive gains."""
    rng = np.random.default_rng([settings.layoutSeed, 1])
    base = nominal.body("base").id
    shift = settings.centreOfMassShift

    def sample_uniform(bounds: list[float], count: int | None = None) -> np.ndarray | float:
        return rng.uniform(bounds[0], bounds[1], count)

    def apply_variant(model: mujoco.MjModel, _: int) -> None:
        mass = nominal.body_mass[base] + sample_uniform(settings.addedMassRange)
        model.body_mass[base] = mass
        model.body_inertia[base] = nominal.body_inertia[base] * mass / nominal.body_mass[base]
        model.body_ipos[base] = nominal.body_ipos[base] + sample_uniform([-shift, shift], 3)
        # A contact uses the larger of its geoms' frictions, so all geoms share one value.
        model.geom_friction[:, 0] = sample_uniform(settings.frictionRange)
        stiffness = a1.STIFFNESS * sample_uniform(settings.motorStrengthRange, a1.NUM_JOINTS)
        model.actuator_gainprm[:, 0] = stiffness
        model.actuator_biasprm[:, 1] = -stiffness
        model.actuator_biasprm[:, 2] = -a1.DAMPING * sample_uniform(
            settings.motorStrengthRange, a1.NUM_JOINTS
        )

    tables = build_variants(
        nominal, range(min(num_envs, _MAX_VARIANTS)), apply_variant, _RANDOMIZED_FIELDS
    )
    return {name: rows for name, rows in tables.items() if name not in (*GEOM_FIELDS, "bvh_aabb")}
