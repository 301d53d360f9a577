defaults:
  - PPO
  - base/Fitness@_here_
  - _self_

name: PBT
family: PBT
default_num_policies: 8

params:
  algo:
    name: pbt
  config:
    population:  # frame counts are per member
      interval_frames: ${published:interval_frames,10_000_000}
      initial_delay_frames: ${published:initial_delay_frames,20_000_000}
      # Minimum time between two replacements of the same member.
      grace_frames: ${published:grace_frames,10_000_000}
      worst_fraction: ${published:worst_fraction,0.125}
      best_fraction: 0.3
      # A member copies its donor's weights if their fitness gap exceeds both of these thresholds.
      gap_in_deviations: 0.5  # standard deviations of the population's fitness
      gap_fraction: 0.05  # fraction of the donor's fitness
      mutation_rate: 0.15  # probability of mutating each hyperparameter
      mutation_factor: [1.1, 1.5]  # a mutation multiplies or divides by a factor in this range
      mutated: ${published:mutated,[reward_scale,learning_rate,grad_norm,entropy_coef,critic_coef,bounds_loss_coef,e_clip,mini_epochs,gamma]}
