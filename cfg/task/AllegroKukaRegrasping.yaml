defaults:
  - base/AllegroKukaOneArm@_here_
  - _self_

name: AllegroKukaRegrasping
entry: isaacgymenvs_tasks.tasks.allegro_kuka.regrasping.Regrasping
isaacgym: [task=AllegroKukaLSTM, task/env=regrasping]

env:
  episodeLength: 400  # per goal
  successSteps: 30
