defaults:
  - base/Franka@_here_
  - _self_

name: FrankaCubeStack
entry: isaacgymenvs_tasks.tasks.franka.stack.Stack
metric: successes  # hovering over the target earns a higher return than stacking

env:
  distRewardScale: 0.1  # reach
  liftRewardScale: 1.5
  alignRewardScale: 2.0
  stackRewardScale: 16.0
