defaults:
  - base/Mujoco@_here_
  - _self_

name: Reacher
entry: reacher.task.Reacher
metric: reached

env:
  episodeLength: 50
  substeps: 2
  maxContacts: 1
  maxConstraints: 4
  goalTolerance: 0.05
  effortCost: 0.01

published:  # training settings for every agent
  mlp_units: [64, 64]
  reward_scale: 1.0
  gamma: 0.95
  max_frames: 1_000_000
