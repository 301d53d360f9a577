defaults:
  - Gymnasium
  - _self_

name: Walker2d-v4
id: ${.name}
