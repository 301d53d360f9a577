# The keys of every MuJoCo task. Units are SI.
defaults:
  - Task@_here_
  - _self_

env:
  solverIterations: 10
  cudaGraphs: True  # on a GPU, replays the task's code and the policy's inference
  # Each task also sets these:
  #   episodeLength
  #   substeps: physics steps per control step
  #   maxContacts: sim=warp: contacts, and candidate pairs for them, per environment on average
  #   maxConstraints: sim=warp: constraint rows in any one environment

  randomization:
    # Ranges of factors, sampled uniformly once for each environment.
    mass: [1.0, 1.0]  # one for each body, applied to its mass and inertia
    friction: [1.0, 1.0]  # one for all surfaces
    stiffness: [1.0, 1.0]  # one for each drive; on a motor, it scales the torque
    damping: [1.0, 1.0]  # one for each drive
    # Standard deviations of Gaussian noise, sampled every step.
    observationNoise: 0.0
    actionNoise: 0.0
