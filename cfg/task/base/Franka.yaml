# Settings of both Franka tasks. Units are SI; one step is 1/60 s.
defaults:
  - Mujoco@_here_
  - _self_

env:
  episodeLength: 300
  clipObservations: 5.0

  # Half-widths of uniform ranges at a reset.
  startPositionNoise: 0.25  # the cube and its target, in x and y
  startRotationNoise: 0.785  # the cubes' yaw
  frankaDofNoise: 0.25  # the arm's joints

  substeps: 2
  # Peaks under scripted and extreme actions: 12 contacts on average; 22 contacts and 88 constraint
  # rows in one environment.
  maxContacts: 24
  maxConstraints: 160

published:  # CPO paper, Table 5
  mlp_units: [256, 128, 64]
  lstm_units: 256
  mini_epochs: 8
  kl_threshold: 0.008
  reward_scale: 1.0
  follower_entropy_coef: 0.005
  coupling_coef: 0.0005
  forward_kl_temperature: 0.1
  discriminator_units: [256, 128, 64]
