defaults:
  - base/AllegroKukaOneArm@_here_
  - _self_

name: AllegroKukaThrow
entry: isaacgymenvs_tasks.tasks.allegro_kuka.throw.Throw
isaacgym: [task=AllegroKukaLSTM, task/env=throw]

env:
  episodeLength: 300  # per goal
  successSteps: 5
  withBigCuboids: False
  withSticks: False
  forceScale: 0.0
  targetSuccessTolerance: ${.successTolerance}  # no curriculum

published:
  forward_kl_temperature: 0.1
