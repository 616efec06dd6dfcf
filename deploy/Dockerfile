# From the checkout: docker build -f deploy/Dockerfile --target cpu -t flotilla .
# It needs BuildKit, which before Docker 23 takes DOCKER_BUILDKIT=1.

FROM debian:12-slim AS build-cpu
WORKDIR /source
COPY . .
RUN deploy/package

FROM debian:12-slim AS cpu
RUN --mount=from=build-cpu,source=/source/build/package,target=/packages \
    useradd --uid 10001 --home-dir /var/lib/flotilla flotilla && apt-get update && \
    apt-get install -y --no-install-recommends /packages/*.deb && rm -rf /var/lib/apt/lists/*
USER 10001
WORKDIR /var/lib/flotilla
CMD ["ms-sched", "--help"]

FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build-cuda
WORKDIR /source
COPY . .
RUN deploy/package

FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04 AS cuda
RUN --mount=from=build-cuda,source=/source/build/package,target=/packages \
    useradd --uid 10001 --home-dir /var/lib/flotilla flotilla && apt-get update && \
    apt-get install -y --no-install-recommends /packages/*.deb && rm -rf /var/lib/apt/lists/*
USER 10001
WORKDIR /var/lib/flotilla
CMD ["ms-sched", "--help"]
