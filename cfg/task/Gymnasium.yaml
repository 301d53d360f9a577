defaults:
  - base/Task@_here_
  - _self_

name: Gymnasium
id: ""  # any id that gymnasium.make takes, module:Name-v0 included
env: {}  # keywords for gymnasium.make, as in +task.env.max_episode_steps=500

composition:  # read while the files are composed, and not stored with the run
  train_replacements:
    PPO: base/StackedPPO  # the CAPO paper's baseline

published:
  max_frames: 1_000_000
  # Networks this small are slower on a GPU, and on threads that wait for each other.
  rl_device: cpu
  torch_threads: 1
  reward_scale: 1.0
  games_num: 20
  # Nothing is published for the ensemble agents here. They need more environments, for their blocks.
  num_envs: 96
  horizon_length: 32
  mlp_units: [256, 128]
  EPO:
    num_envs: 384
  CAPO:  # its paper's appendix B.1, for its baselines too
    num_envs: 8
    precision: fp32
    horizon_length: 512
    minibatch_size_per_env: 16
    mini_epochs: 10
    mlp_units: [64, 64]
    activation: tanh
    learning_rate: 3.0e-4
    lr_schedule: linear
    grad_norm: 0.5
    critic_coef: 0.5
    bounds_loss_coef: 0.0
    warm_up_fraction: 0.1
    normalized_value_limit: null
