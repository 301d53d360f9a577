defaults:
  - Gymnasium
  - _self_

name: Humanoid-v4
id: ${.name}

published:
  max_frames: 4_000_000
