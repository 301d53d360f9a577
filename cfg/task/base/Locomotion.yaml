# Settings of all locomotion tasks.
defaults:
  - Mujoco@_here_
  - _self_

published:  # CPO paper, Table 6
  mlp_units: [768, 512, 256]
  horizon_length: 8
  kl_threshold: 0.008
  follower_entropy_coef: 0.002
  discriminator_units: [768, 512, 256]
  EPO:  # its paper's appendix B.2
    mlp_units: [512, 256, 128]
    horizon_length: 16
    mini_epochs: 2
    learning_rate: 1.0e-4
    kl_threshold: 0.016
    e_clip: 0.1
    bounds_loss_coef: 1.0e-5
    spread: 0.5
