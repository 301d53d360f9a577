defaults:
  - base/Franka@_here_
  - _self_

name: FrankaCubePush
entry: isaacgymenvs_tasks.tasks.franka.push.Push

env:
  goalTolerance: 0.005  # horizontal distance from the cube's center
  closenessRewardScale: 2.0
  goalRewardScale: 4.0  # per remaining step
  failurePenaltyScale: 5.0  # on a lift, or at the time limit
