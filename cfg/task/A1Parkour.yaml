defaults:
  - base/Locomotion@_here_
  - _self_

name: A1Parkour
entry: isaacgymenvs_tasks.tasks.parkour.parkour.A1Parkour
metric: cleared_level

env:  # one step is 0.02 s
  episodeLength: 1000
  clipObservations: 100.0
  clipActions: 4.8  # an action of 1 in the original's units
  actionScale: 0.25  # rad from the default pose for one of those units
  actionDelayAfter: 192_000  # steps of the run; from then on, actions take effect a step late

  terrains: [hurdles, flat, steps, gaps, stones]  # assigned to environments round-robin
  startLevels: [0, 5]  # of 0 to 9, at the start of training
  evaluationLevels: [0, 9]  # each evaluation episode samples its level from this range
  layoutSeed: 0  # seeds the tiles and the dynamics, so that they are the same in every run
  speedRange: [0.3, 0.8]  # the command
  commandInterval: 300  # steps
  pushSpeed: 0.5  # a push sets the base's x and y velocity to at most this; 0 for none
  pushInterval: 400  # steps

  # Each environment's dynamics: sampled uniformly, kept for the whole run, and observed.
  frictionRange: [0.6, 2.0]
  addedMassRange: [0.0, 3.0]  # on the base
  centreOfMassShift: 0.2  # of the base, at most, along each axis
  motorStrengthRange: [0.8, 1.2]  # a factor for each drive's stiffness, and one for its damping

  rewardScales:  # per second
    progress: 1.5
    heading: 0.5
    vertical_speed: -1.0
    tumbling: -0.05
    tilt: -1.0
    joint_acceleration: -2.5e-7
    collisions: -10.0
    action_change: -0.1
    torque_change: -1.0e-7
    torque: -1.0e-5
    hip_angles: -0.5
    joint_angles: -0.04
    stumble: -1.0
    feet_on_edges: -1.0

  substeps: 4
  # Peaks under learned gaits: 4.5 candidate pairs on average; 7 contacts and 22 constraint rows in
  # one environment.
  maxContacts: 12
  maxConstraints: 96

published:
  initial_log_std: -1.5686  # a standard deviation of 1 in the original's units
  reward_scale: 1.0
  fitness_measure: terrain_level
