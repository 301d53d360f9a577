name: Ant
physics_engine: ${..physics_engine}
env:
  numEnvs: ${resolve_default:4096,${...num_envs}}
  episodeLength: 1000
sim:
  use_gpu_pipeline: ${eq:${...pipeline},"gpu"}
  physx:
    use_gpu: ${contains:"cuda",${....sim_device}}
    num_threads: ${....num_threads}
    solver_type: ${....solver_type}
    num_subscenes: ${....num_subscenes}
    max_gpu_contact_pairs: 8388608
