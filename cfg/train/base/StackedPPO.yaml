# The CAPO paper's PPO baseline: one expert that keeps its Adam state between iterations.
# task/Gymnasium.yaml replaces train=PPO with this file.
defaults:
  - /train/CAPOAvg@_here_
  - _self_

name: PPO

params:
  config:
    experts: 1
    optimizer_carry: average
    warm_up_fraction: 0.0
