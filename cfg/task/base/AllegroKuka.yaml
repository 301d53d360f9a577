# Settings of all AllegroKuka tasks. Units are SI; one step is 1/60 s.
defaults:
  - Manipulation@_here_
  - _self_

metric: successes

env:
  clampAbsObservations: 10.0

  # The published gains, 40 and 5 with no armature, chatter at 120 physics steps per second. These
  # have the same ratio, and the torque limit of 0.35 N m saturates both.
  fingerDrive:
    stiffness: 2.4
    damping: 0.3
    armature: 0.001
    speedLimit: 6.283  # rad/s, enforced after each control step; null leaves impacts unlimited
  # 1/s, of the friction between the object and the table. null derives it from
  # contacts.timeConstant, which makes a sliding object jump.
  tableFrictionDamping: 30.0

  objectBaseSize: 0.05
  randomizeObjectDimensions: True  # False gives every environment the unscaled cube
  withSmallCuboids: True
  withBigCuboids: True
  withSticks: True

  resetPositionNoiseX: 0.1
  resetPositionNoiseY: 0.1
  resetPositionNoiseZ: 0.02
  resetDofPosRandomIntervalArm: 0.1  # fraction of the distance from the default pose to each limit
  resetDofPosRandomIntervalFingers: 0.1
  resetDofVelRandomInterval: 0.5

  forceScale: 2.0  # random pushes on the object, in m/s^2 for 0.15 kg; 0 disables them
  forceProbRange: [0.001, 0.1]  # probability of a new push per step, log-uniform over episodes
  forceDecay: 0.99  # factor per forceDecayInterval seconds
  forceDecayInterval: 0.08

  distanceDeltaRewScale: 50.0  # approach
  liftingRewScale: 20.0
  liftingBonus: 300.0
  liftingBonusThreshold: 0.15
  keypointRewScale: 200.0  # goal progress
  reachGoalBonus: 1000.0  # divided among successSteps

  keypointScale: 1.5  # multiplies the keypoints' offsets and the tolerance
  maxConsecutiveSuccesses: 50
  successTolerance: 0.075  # the curriculum's initial tolerance
  targetSuccessTolerance: 0.01  # its final tolerance
  toleranceCurriculumIncrement: 0.9
  toleranceCurriculumInterval: 3000  # minimum number of steps between two changes

  substeps: 2

published:  # CPO paper, Table 4
  mlp_units: [768, 512, 256]
  lstm_units: 768
  horizon_length: 16
  mini_epochs: 2
  learning_rate: 1.0e-4
  e_clip: 0.1
  EPO:  # its paper's appendix B.2
    bounds_loss_coef: 1.0e-5
  PBT:  # the DexPBT runs of isaacgymenvs
    interval_frames: 20_000_000
    initial_delay_frames: 200_000_000
    grace_frames: 100_000_000
    worst_fraction: 0.3
    mutated: [kl_threshold, grad_norm, critic_coef, bounds_loss_coef, e_clip, mini_epochs, gamma]
