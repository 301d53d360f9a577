defaults:
  - Gymnasium
  - _self_

name: Hopper-v4
id: ${.name}
