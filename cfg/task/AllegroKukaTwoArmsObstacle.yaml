defaults:
  - base/AllegroKukaTwoArms@_here_
  - _self_

name: AllegroKukaTwoArmsObstacle
entry: isaacgymenvs_tasks.tasks.allegro_kuka.obstacle.TwoArmsObstacle

env:
  episodeLength: 600  # per goal
  successSteps: 1

published:
  follower_entropy_coef: 0.005
  SAPG: {follower_entropy_coef: 0.002}
  EPO: {follower_entropy_coef: 0.002}
