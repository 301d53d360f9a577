defaults:
  - base/AllegroKukaOneArm@_here_
  - _self_

name: AllegroKukaReorientation
entry: isaacgymenvs_tasks.tasks.allegro_kuka.reorientation.Reorientation
isaacgym: [task=AllegroKukaLSTM, task/env=reorientation]

env:
  episodeLength: 600  # per goal
  successSteps: 1

published:
  follower_entropy_coef: 0.005
