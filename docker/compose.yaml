name: ensemble-rl

x-common: &common
  # Makes the host user own the files in runs/.
  user: ${HOST_UID:?see docs/deployment.md}:${HOST_GID:?see docs/deployment.md}
  pull_policy: never

x-trainer: &trainer
  <<: *common
  # Prevents `docker compose up` from starting a run.
  profiles: [train]
  volumes:
    - ../runs:/app/runs
    - cache:/cache
  # Python handles a signal only after the current native call, such as a compilation, returns.
  stop_grace_period: 2m
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            device_ids: ["${GPU:-0}"]
            capabilities: [gpu]

services:
  warp:
    <<: *trainer
    image: ensemble-rl:warp
    build:
      context: ..
      dockerfile: docker/warp.Dockerfile

  isaacgym:
    <<: *trainer
    image: ensemble-rl:isaacgym
    build:
      context: ..
      dockerfile: docker/isaacgym.Dockerfile
      additional_contexts:
        archive: ./archive

  tensorboard:
    <<: *common
    image: ensemble-rl:${TENSORBOARD_IMAGE:-warp}
    entrypoint: [tini, --, tensorboard, --logdir=runs, --host=0.0.0.0, --port=6006]
    volumes:
      - ../runs:/app/runs:ro
    ports:
      # Loopback only, because TensorBoard has no authentication.
      - 127.0.0.1:${TENSORBOARD_PORT:-6006}:6006
    restart: unless-stopped

volumes:
  cache:
    # One volume per user, because a user cannot write to directories created by another.
    name: ensemble-rl-cache-${HOST_UID}
