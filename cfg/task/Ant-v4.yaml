defaults:
  - Gymnasium
  - _self_

name: Ant-v4
id: ${.name}
