defaults:
  - base/Locomotion@_here_
  - _self_

name: Humanoid
entry: isaacgymenvs_tasks.tasks.humanoid.running.Humanoid

env:  # one step is 0.0166 s
  episodeLength: 1000
  powerScale: 1.0  # a factor on every motor's torque
  terminationHeight: 0.8  # of the torso
  # Per step. The costs are subtracted, except for deathCost, which replaces a fall's reward.
  headingWeight: 0.5
  upWeight: 0.1
  actionsCost: 0.01
  energyCost: 0.05
  jointsAtLimitCost: 0.25
  deathCost: -1.0
  # Factors in the observation.
  dofVelocityScale: 0.1  # in the energy cost too
  angularVelocityScale: 0.25
  contactForceScale: 0.01  # on the joints' torques too

  substeps: 2
  maxContacts: 20
  maxConstraints: 64
