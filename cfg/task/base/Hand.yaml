# Settings of both in-hand reorientation tasks.
defaults:
  - Manipulation@_here_
  - _self_

env:
  episodeLength: 600
  clipObservations: 5.0
  resetPositionNoise: 0.01  # of the cube, on each axis
  resetDofPosRandomInterval: 0.2  # a joint starts at this times a sample from its range
  contacts:  # An elliptic cone and torsion cost time here, and are no more accurate.
    cone: pyramidal
    torsionalFriction: 0.0
  successTolerance: 0.1  # rad
  fallDistance: 0.24  # from the goal's position; it ends the episode

  distRewardScale: -10.0
  rotRewardScale: 1.0  # divided by the angle to the goal plus rotEps
  rotEps: 0.1
  actionPenaltyScale: -0.0002
  reachGoalBonus: 250.0

published:  # CPO paper, Table 3
  horizon_length: 8
