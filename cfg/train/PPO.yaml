# `${published:KEY,VALUE}` resolves to the first that exists of task.published.<family>.KEY,
# task.published.KEY and VALUE.
name: PPO
family: PPO
default_num_policies: 1

params:
  seed: ${seed}
  torch_threads: ${published:torch_threads,0}  # 0 lets torch use every core
  algo:
    name: ppo

  network:
    latent_size: 32  # size of each policy's learned latent; unused with a single policy
    initial_log_std: ${published:initial_log_std,0.0}
    mlp:
      units: ${published:mlp_units,[512,256,128]}
      activation: ${published:activation,elu}
    rnn:  # an LSTM
      units: ${published:lstm_units,0}  # 0 disables the LSTM
      layer_norm: True
      before_mlp: True  # False gives the layer order of the EPO paper

  config:
    name: ${task.name}
    env_name: ${task.name}
    device: ${rl_device}
    train_dir: ${train_dir}
    full_experiment_name: ${experiment}
    precision: ${precision}
    # Compiles the optimizer step and the LSTM cell. null enables it on a GPU, and on a CPU with
    # a C++ compiler for CAPO and large PBT populations. Under Isaac Gym, null disables it.
    torch_compile: null
    cuda_graphs: null  # replays each optimizer step as one CUDA graph; null enables it on a GPU
    num_actors: ${num_envs}
    num_policies: ${num_policies}
    max_epochs: ${max_iterations}
    max_frames: ${max_frames}
    score_to_win: null  # the run also ends once the leader's best return exceeds this value

    horizon_length: ${published:horizon_length,16}
    seq_length: ${.horizon_length}  # steps of backpropagation through the LSTM
    minibatch_size: null  # in samples; null is minibatch_size_per_env x num_envs
    minibatch_size_per_env: ${published:minibatch_size_per_env,4}
    mini_epochs: ${published:mini_epochs,5}
    stagger_episodes: True  # truncates the first episodes, so that time-outs do not come in waves

    gamma: ${published:gamma,0.99}
    tau: 0.95  # GAE's lambda
    value_target_steps: null  # n uses n-step returns as value targets; null uses GAE returns
    reward_shaper:
      scale_value: ${published:reward_scale,0.01}
    value_bootstrap: True  # bootstrap at timeouts, unless the task treats them as terminal
    normalize_input: True
    normalize_value: True
    # Clamps normalized values and value targets, in standard deviations; null disables clamping.
    normalized_value_limit: ${published:normalized_value_limit,5.0}
    normalize_advantage: True

    e_clip: ${published:e_clip,0.2}
    use_smooth_clamp: False  # True clips the ratio smoothly, with a sigmoid
    clip_value: True
    critic_coef: ${published:critic_coef,4.0}  # the squared value error has weight critic_coef / 2
    entropy_coef: 0.0
    bounds_loss_coef: ${published:bounds_loss_coef,1.0e-4}
    bound_loss_type: bound  # penalizes action means beyond +/-1.1; regularisation penalizes all

    learning_rate: ${published:learning_rate,5.0e-4}
    lr_schedule: ${published:lr_schedule,adaptive}  # or linear, constant
    schedule_type: standard  # adapt after each mini-epoch; legacy adapts after each minibatch
    kl_threshold: ${published:kl_threshold,0.016}
    # The KL that the adaptive schedule compares with kl_threshold:
    #   previous_pass: between consecutive mini-epochs, over on-policy samples, as in rl-games
    #   with_off_policy: the same, including the leader's off-policy samples
    #   rollout: from the policy that collected the rollout
    kl_from: previous_pass
    truncate_grads: True
    grad_norm: ${published:grad_norm,1.0}
    weight_decay: 0.0

    central_value_config:  # a second critic, used if the task has privileged states
      learning_rate: ${..learning_rate}
      lr_schedule: constant  # or linear
      weight_decay: ${..weight_decay}
      mini_epochs: ${..mini_epochs}
      minibatch_size: ${..minibatch_size}
      minibatch_size_per_env: ${..minibatch_size_per_env}
      clip_value: ${..clip_value}
      e_clip: ${..e_clip}
      truncate_grads: ${..truncate_grads}
      grad_norm: ${..grad_norm}
      normalize_input: ${..normalize_input}
      network:  # any rl-games network section
        name: actor_critic
        mlp:
          units: ${train.params.network.mlp.units}
          activation: ${train.params.network.mlp.activation}
          initializer: {name: default}
    use_experimental_cv: True  # also train the actor's value head when that critic is used

    games_to_track: 100  # episodes averaged in each policy's logged metrics
    diagnostics_interval: 20  # iterations between ensemble ESS and KL metrics; 0 disables them
    use_diagnostics: False  # logs the explained variance and the fraction of clipped ratios
    # nn/last.pth is written at the start, at the end, and at both intervals; 0 disables one.
    save_frequency: 50  # iterations
    save_minutes: 10
    save_best_after: 0
    print_stats: True
    player:
      games_num: ${published:games_num,512}  # evaluation episodes with test=True
      deterministic: True
      policy: null  # index of the policy to evaluate; null is the leader
      # Evaluation fails if an episode has not ended after this many steps. null is 100 times the
      # task's time limit, and at least 10,000.
      timeout_steps: null
