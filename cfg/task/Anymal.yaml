defaults:
  - base/Locomotion@_here_
  - _self_

name: Anymal
entry: isaacgymenvs_tasks.tasks.anymal.walking.Anymal

env:  # one step is 0.02 s
  episodeLength: 2500
  clipObservations: 5.0
  actionScale: 0.5  # rad from the default pose at an action of 1
  randomCommandVelocityRanges:  # in the base's frame, sampled once per episode
    linear_x: [-2.0, 2.0]
    linear_y: [-1.0, 1.0]
    yaw: [-1.0, 1.0]
  # Per second.
  linearVelocityXYRewardScale: 1.0
  angularVelocityZRewardScale: 0.5
  torqueRewardScale: -2.5e-5

  substeps: 2
  maxContacts: 12
  maxConstraints: 96

published:
  learning_rate: 3.0e-4
  reward_scale: 1.0
