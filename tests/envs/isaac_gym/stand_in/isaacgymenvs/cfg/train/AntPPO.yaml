params:
  network:
    mlp: {units: [256, 128, 64]}
  config:
    num_actors: ${....task.env.numEnvs}
    learning_rate: 3e-4
    horizon_length: 16
    mini_epochs: 4
    reward_shaper: {scale_value: 0.01}
