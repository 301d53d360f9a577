defaults:
  - task: Ant
  - train: ${task}PPO
  - override hydra/job_logging: disabled
  - _self_

num_envs: ''
physics_engine: physx
pipeline: gpu
sim_device: cuda:0
num_threads: 4
solver_type: 1
num_subscenes: 4
