defaults:
  - Gymnasium
  - _self_

name: HumanoidStandup-v4
id: ${.name}
