defaults:
  - base/Hand@_here_
  - _self_

name: AllegroHand
entry: isaacgymenvs_tasks.tasks.hands.reorientation.AllegroHand

env:  # one step is 1/30 s
  substeps: 4
  maxContacts: 24
  maxConstraints: 128

published:
  mlp_units: [512, 256, 128]
  coupling_coef: 0.0005
  forward_kl_temperature: 0.1
  adversarial_reward_coef: 0.0  # The paper's 0.001 is for a discriminator that stays at chance.
