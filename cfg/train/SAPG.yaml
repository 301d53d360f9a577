defaults:
  - PPO
  - _self_

name: SAPG
family: SAPG
default_num_policies: 6

params:
  algo:
    name: sapg
  config:
    kl_from: with_off_policy
    # c: added to entropy_coef, scaled linearly from c / 2 (first follower) to 0 (leader)
    follower_entropy_coef: ${published:follower_entropy_coef,0.0}
    off_policy_blocks: 1  # number of random follower blocks that the leader also trains on
    off_policy_mixed: False  # True samples the same number of environments from all followers
    off_policy_clip: one  # one clips the ratio to 1 +/- e_clip; mu scales that range as in EPO
