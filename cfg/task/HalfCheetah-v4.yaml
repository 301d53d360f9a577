defaults:
  - Gymnasium
  - _self_

name: HalfCheetah-v4
id: ${.name}
