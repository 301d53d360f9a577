# The fitness that EPO and PBT use to rank policies.
params:
  config:
    fitness:
      # Any task metric. auto is successes if the task reports it, else return.
      measure: ${published:fitness_measure,auto}
      episodes: 32  # minimum number of episodes in a fitness estimate
