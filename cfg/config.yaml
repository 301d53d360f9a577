defaults:
  - _self_
  - task: AllegroKukaReorientation
  - train: CPO

sim: auto  # the first available of isaacgym, warp (requires a GPU) and mujoco; or gymnasium
sim_device: auto  # or cpu, cuda:0, ...
rl_device: ${published:rl_device,auto}
precision: ${published:precision,auto}  # of matrix multiplications; auto is bf16 if supported
multi_gpu: False  # under torchrun: one run on all ranks, each with num_envs environments

num_envs: null  # null uses default_num_envs for the simulator's device
default_num_envs:
  cuda: 24576
  cpu: ${published:num_envs,768}
num_policies: null  # null uses the agent's default, capped at num_envs

seed: 42  # -1 picks a random seed
max_iterations: -1  # -1 disables the limit; the run ends at max_iterations or max_frames
max_frames: ${published:max_frames,20_000_000_000}

config_dir: ""  # --config-dir: a directory with your own task/ and train/ files
train_dir: runs
experiment: ""  # the run directory inside train_dir; defaults to task, agent and time
checkpoint: ""  # a run directory or a .pth file to start from
resume: False  # resume `experiment` from nn/last.pth, or start it if that file is missing
test: False  # evaluate the checkpoint's leader instead of training
headless: True  # False opens the viewer: MuJoCo's with test=True, or Isaac Gym's

capture_video: False  # log videos of the leader to TensorBoard
capture_video_freq: 20000  # steps between the starts of consecutive videos
capture_video_len: 200  # steps per video

wandb_activate: False  # mirror TensorBoard logs to Weights & Biases
wandb_project: ensemble-rl
wandb_entity: ""
wandb_group: ""
wandb_name: ""  # defaults to `experiment`
wandb_tags: []
