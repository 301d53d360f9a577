subtask: reorientation
episodeLength: 600
