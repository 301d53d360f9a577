defaults:
  - base/Locomotion@_here_
  - _self_

name: DMCHumanoidRun
entry: isaacgymenvs_tasks.tasks.humanoid.dm_control_run.DMCHumanoidRun

env:  # one step is 0.025 s
  episodeLength: 1001  # An episode lasts one step fewer, as IsaacGymEnvs counts.
  runSpeed: 10.0  # gives the maximum reward; 1.0 is dm_control's walk
  startPoses: 8192  # contact-free poses, sampled when the task is built, that a reset chooses from

  substeps: 5
  maxContacts: 48  # Warp keeps its candidate pairs here too: about 24 when it lies curled up.
  maxConstraints: 128

published:
  reward_scale: 1.0  # A step gives at most 1.
