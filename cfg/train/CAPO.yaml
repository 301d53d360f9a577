defaults:
  - PPO
  - _self_

name: CAPO
family: CAPO

params:
  algo:
    name: capo
  network:
    separate: True  # separate actor and critic MLPs; False shares all layers except the heads
    orthogonal_init: True
    rnn:
      units: 0
  config:
    experts: 4  # K
    aggregation: pool  # or average, best (by surrogate), trajectory (also averages over epochs)
    base_optimizer: ppo  # or trpo
    # The experts' initial Adam state in each iteration: reset, incumbent, best or average.
    # auto is average if an update has fewer than 100 optimizer steps, else reset.
    optimizer_carry: auto
    warm_up_fraction: ${published:warm_up_fraction,0.0}  # initial fraction of the run that uses PPO
    target_kl: 0.02  # an expert stops once an epoch's mean KL exceeds this; null disables this
    max_kl: 0.02  # delta: KL limit of the line search and TRPO's step; null disables the search
    distillation_epochs: 4
    adam_epsilon: 1.0e-5
    trpo:
      damping: 0.1
      iterations: 10  # conjugate gradient iterations
      fisher_fraction: 0.25  # fraction of the batch sampled for each expert's Fisher matrix
    fisher:  # the signal and waste diagnostics
      interval: 0  # in iterations; 0 disables the diagnostics
      damping: 0.01
      iterations: 50
