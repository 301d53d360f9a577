# Top-level keys added under sim=isaacgym, because the isaacgymenvs task files refer to them.
# isaacgymenvs registers the `if` and `contains` resolvers.
pipeline: ${if:${contains:cuda,${sim_device}},gpu,cpu}
physics_engine: physx
solver_type: 1  # 0 is PGS, 1 is TGS
num_threads: 4
num_subscenes: 4
graphics_device_id: 0
force_render: ${if:${headless},False,True}
