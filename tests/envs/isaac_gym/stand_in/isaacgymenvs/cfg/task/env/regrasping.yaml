subtask: regrasping
episodeLength: 300
successSteps: 30
