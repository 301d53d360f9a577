defaults:
  - base/AllegroKukaTwoArms@_here_
  - _self_

name: AllegroKukaTwoArmsRegrasping
entry: isaacgymenvs_tasks.tasks.allegro_kuka.regrasping.TwoArmsRegrasping
isaacgym: [task=AllegroKukaTwoArmsLSTM, task/env=regrasping]

env:
  episodeLength: 400  # per goal
  successSteps: 30
