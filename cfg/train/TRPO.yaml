defaults:
  - base/StackedPPO@_here_
  - _self_

name: TRPO

params:
  config:
    base_optimizer: trpo
    max_kl: 0.02
