params:
  network:
    inputs: {clock: {}, target: {}}
    rnn: {units: 512}
