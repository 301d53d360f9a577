defaults: [Ant, _self_, env: reorientation]
name: AllegroKuka
env:
  subtask: ''
  allegroStiffness: 40.0
  successSteps: 1
  successTolerance: 0.075
  targetSuccessTolerance: 0.01
  toleranceCurriculumIncrement: 0.9
  toleranceCurriculumInterval: 3000
