subtask: throw
episodeLength: 300
successSteps: 5
targetSuccessTolerance: 0.075
