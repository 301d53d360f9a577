defaults:
  - base/Hand@_here_
  - _self_

name: ShadowHand
entry: isaacgymenvs_tasks.tasks.hands.reorientation.ShadowHand

env:  # one step is 1/60 s
  substeps: 2
  contacts:  # Faster, and its weak drives press no deeper into the cube.
    integrator: implicitfast
    timeConstant: 0.02
  maxContacts: 24
  maxConstraints: 128

published:
  mlp_units: [512, 512, 256, 128]
  follower_entropy_coef: 0.005
  adversarial_reward_coef: 0.0  # The paper's 0.01 is for a discriminator that stays at chance.
