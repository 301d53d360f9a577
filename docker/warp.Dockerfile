# No CUDA base image is needed: the torch and Warp wheels bundle their own CUDA libraries.
FROM python:3.14.8-slim-bookworm

# torch.compile requires g++, and video recording requires OSMesa.
# Versions are not pinned because Debian removes superseded packages, which would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libosmesa6 tini \
    && rm -rf /var/lib/apt/lists/*

# Build isolation is disabled because it would download build tools that the lock file does not pin.
COPY docker/warp.lock /opt/warp.lock
RUN pip install --no-cache-dir --constraint /opt/warp.lock setuptools \
    && pip install --no-cache-dir --no-deps --no-build-isolation --requirement /opt/warp.lock

WORKDIR /app
COPY . /opt/ensemble-rl
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/ensemble-rl \
    && pip check \
    && install --mode 644 /opt/ensemble-rl/train.py . \
    && useradd --uid 1000 --home-dir /cache trainer \
    && install --directory --mode 1777 /cache runs

# HOME and USER are set because a user passed with --user has no passwd entry.
ENV HOME=/cache \
    USER=trainer \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
VOLUME /app/runs

# tini runs as PID 1, where Python would ignore a SIGTERM received before its handler is installed.
# An explicit sim_device makes a missing GPU an error. Later arguments override these.
ENTRYPOINT ["tini", "--", "python", "train.py", "sim=warp", "sim_device=cuda:0"]
