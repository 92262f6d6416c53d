# Build from the repository's root. The targets are cpu (the default), cuda, train and upstream.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /tmp matchfit

FROM python AS builder
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/pip \
    && python3 -m venv --without-pip /opt/matchfit
COPY docker/pip-install /usr/local/bin/
WORKDIR /source

FROM builder AS package
COPY pyproject.toml README.md ./
COPY runtime runtime
COPY training training
RUN --mount=type=secret,id=ca pip-install .

FROM builder AS cpu-libraries
COPY docker/cpu.lock ./
RUN --mount=type=secret,id=ca pip-install -r cpu.lock

FROM builder AS cuda-libraries
COPY docker/cuda.lock ./
RUN --mount=type=secret,id=ca pip-install -r cuda.lock

FROM builder AS train-libraries
COPY docker/train.lock ./
RUN --mount=type=secret,id=ca pip-install -r train.lock

# Kernels are compiled for a generic processor, so that they load on any machine.
FROM python AS common
ENV PATH=/opt/matchfit/bin:$PATH \
    HOME=/tmp \
    USER=matchfit \
    MATCHFIT_CACHE=/opt/kernels \
    MATCHFIT_LISTEN=0.0.0.0 \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1
ARG REVISION=unknown
LABEL org.opencontainers.image.title="matchfit" \
      org.opencontainers.image.description="Agents for Half Field Offense and MiniGrid" \
      org.opencontainers.image.revision=$REVISION
EXPOSE 50051 8000 6000/udp
ENTRYPOINT ["matchfit"]
CMD ["play", "hppo-offense"]

FROM python AS kernels
ENV PATH=/opt/matchfit/bin:$PATH MATCHFIT_CACHE=/opt/kernels NUMBA_CPU_NAME=generic
COPY --from=cpu-libraries /opt/matchfit /opt/matchfit
COPY --from=package /opt/matchfit /opt/matchfit
RUN matchfit play hppo-keeper --episodes 1 --no-fullstate \
    && matchfit play hppo-offense --episodes 1 --set env.offense_npcs=1 --set env.defense_npcs=2 \
    && matchfit evaluate hppo-keeper --episodes 1 \
    && matchfit evaluate hppo-keeper --episodes 1 --set env.senses=sight \
    && matchfit evaluate arppo-memory --episodes 1 \
    && matchfit hfo-server --offense-npcs 1 --trials 1 --log-dir /tmp/log \
    && python -c "from matchfit.hfo.client.player import compile_kernels; compile_kernels(skills=True)" \
    && python -c "import gymnasium, matchfit.envs; env = gymnasium.make('matchfit/HFO-v0', actions='high', defense_npcs=2); env.reset(); env.step(0)" \
    && chmod -R a+rX /opt/kernels

FROM common AS cuda
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-libraries /opt/matchfit /opt/matchfit
RUN find /opt/matchfit -type d -path '*/nvidia/*/lib' > /etc/ld.so.conf.d/cuda.conf && ldconfig
COPY --from=package /opt/matchfit /opt/matchfit
COPY --from=kernels /opt/kernels /opt/kernels
USER 10001
CMD ["play", "hppo-offense", "--device", "auto"]

FROM common AS train
COPY --from=train-libraries /opt/matchfit /opt/matchfit
COPY --from=package /opt/matchfit /opt/matchfit
COPY --from=kernels /opt/kernels /opt/kernels
# /dev/shm is writable even in a read-only container.
ENV MPLCONFIGDIR=/dev/shm/matplotlib
WORKDIR /runs
USER 10001
CMD ["train", "--help"]

FROM common AS runtime
COPY --from=cpu-libraries /opt/matchfit /opt/matchfit
COPY --from=package /opt/matchfit /opt/matchfit
COPY --from=kernels /opt/kernels /opt/kernels

# Needs your own built copy of upstream HFO: --build-context hfo=DIR
FROM runtime AS upstream
RUN apt-get update \
    && apt-get install -y --no-install-recommends libboost-filesystem1.74.0 libboost-system1.74.0 zlib1g \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
# hadolint ignore=DL3022
COPY --from=hfo bin /opt/HFO/bin
# Upstream's server writes its settings to a temporary directory, and /dev/shm is writable in a read-only container.
ENV HFO_ROOT=/opt/HFO TMPDIR=/dev/shm
USER 10001
CMD ["play", "hppo-offense", "--hfo-root", "/opt/HFO"]

# The compose file and the Kubernetes manifests run their state store from this image too.
FROM runtime AS cpu
RUN apt-get update \
    && apt-get install -y --no-install-recommends redis-server \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
USER 10001
