# EPO's genetic step, which CPO can also enable.
defaults:
  - Fitness@_here_
  - _self_

params:
  config:
    evolution:
      enabled: True
      warm_up: 500  # iterations before the first genetic step
      interval: 50  # minimum iterations between genetic steps
      # A step requires max - min > spread x |median| of the followers' fitness; null disables this.
      spread: ${published:spread,0.3}
      elites: null  # number of followers kept in a step; null is all but one
      parents: random  # two random elites; or best
      crossover: average  # or uniform, weighted
      mutation_std: 0.1
