# Do not publish this image: it contains Isaac Gym, which only NVIDIA may distribute.

# Overridden by the `archive` build context, the directory that contains the Isaac Gym archive.
FROM scratch AS archive

# No CUDA base image is needed: Isaac Gym and torch bundle their own CUDA libraries.
FROM python:3.8.20-slim-bookworm

# g++ builds gymtorch and pysdf. The task registry imports tkinter and OpenGL even when headless.
# Versions are not pinned because Debian removes superseded packages, which would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ git git-lfs libegl1 libeigen3-dev libgl1 libglu1-mesa libtk8.6 libvulkan1 tini \
    && rm -rf /var/lib/apt/lists/*

# pysdf treats the 0 in Eigen 3.4.0 as a missing version, and would download another copy of Eigen.
RUN sed -i 's/EIGEN_MINOR_VERSION 0/EIGEN_MINOR_VERSION 1/' \
    /usr/include/eigen3/Eigen/src/Core/util/Macros.h

# Build isolation is disabled because it would download build tools that the lock file does not pin.
COPY docker/isaacgym.lock /opt/isaacgym.lock
RUN pip install --no-cache-dir --constraint /opt/isaacgym.lock pybind11 setuptools wheel \
    && pip install --no-cache-dir --no-deps --no-build-isolation --requirement /opt/isaacgym.lock

# Isaac Gym and IsaacGymEnvs are editable installs because they load files that their wheels omit.
RUN --mount=type=bind,from=archive,target=/mnt \
    tar --extract --no-same-owner --directory /opt --file /mnt/IsaacGym_Preview_4_Package.tar.gz \
    && chmod -R a+rX /opt/isaacgym \
    && pip install --no-cache-dir --no-deps --editable /opt/isaacgym/python

# Version 1.5.1. Git LFS needs the named remote to download the meshes.
ARG ISAACGYMENVS_COMMIT=aeed298638a1f7b5421b38f5f3cc2d1079b6d9c3
WORKDIR /opt/IsaacGymEnvs
RUN git init --quiet \
    && git remote add origin https://github.com/isaac-sim/IsaacGymEnvs.git \
    && git fetch --depth 1 origin "$ISAACGYMENVS_COMMIT" \
    && git checkout --quiet FETCH_HEAD \
    && rm -rf .git \
    && pip install --no-cache-dir --no-deps --editable .

WORKDIR /app
COPY . /opt/ensemble-rl
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/ensemble-rl \
    && pip check \
    && install --mode 644 /opt/ensemble-rl/train.py . \
    && useradd --uid 1000 --home-dir /cache trainer \
    && install --directory --mode 1777 /cache runs

# HOME and USER are set because a user passed with --user has no passwd entry.
# gymtorch is built outside /cache: a killed build leaves a lock file that blocks later runs.
ENV HOME=/cache \
    USER=trainer \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    TORCH_EXTENSIONS_DIR=/tmp/torch_extensions \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=all
USER 1000:1000
VOLUME /app/runs

# tini runs as PID 1, where Python would ignore a SIGTERM received before its handler is installed.
# An explicit sim_device makes a missing GPU an error. Later arguments override these.
ENTRYPOINT ["tini", "--", "python", "train.py", "sim=isaacgym", "sim_device=cuda:0"]
