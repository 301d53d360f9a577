defaults:
  - SAPG
  - base/Evolution@_here_
  - _self_

name: CPO
family: CPO

params:
  algo:
    name: cpo
  config:
    coupling_coef: ${published:coupling_coef,0.001}  # beta
    forward_kl_temperature: ${published:forward_kl_temperature,0.2}  # lambda_f
    reverse_kl_temperature: 0.0  # lambda_r
    # lambda_adv; 0 disables the discriminator
    adversarial_reward_coef: ${published:adversarial_reward_coef,0.0}
    discriminator_units: ${published:discriminator_units,[1024,1024,512,512]}

    # Extensions that are not in the paper.
    target_ess_rate: null  # between 0 and 1: adapts coupling_coef to reach this ESS rate
    # True assigns each leader environment to one follower, with weight num_policies - 1.
    couple_to_one_follower: False
    evolution:
      enabled: False
