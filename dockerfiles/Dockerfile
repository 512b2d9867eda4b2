# The image that a cell runs in. `matrix plan --write DIR` writes it out with its inputs.
#
# Each step mounts only its own inputs, so images that agree up to a step share its layer.
# Values reach a step as files, never as shell text. Index, proxy and CA settings are a secret.

ARG BASE

# `install: preinstalled` with nothing to add: the base, plus labels.
FROM ${BASE} AS as-is

FROM as-is AS environment
USER root

RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=bind,source=inputs/python,target=/matrix/inputs \
    --mount=type=secret,id=network \
    sh /matrix/common/run.sh python.sh

RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=bind,source=inputs/torch,target=/matrix/inputs \
    --mount=type=secret,id=network --mount=type=cache,id=torch-matrix,target=/matrix/cache \
    sh /matrix/common/run.sh install.py torch && sh /matrix/common/run.sh compiler.sh

RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=bind,source=inputs/packages,target=/matrix/inputs \
    --mount=type=secret,id=network --mount=type=cache,id=torch-matrix,target=/matrix/cache \
    sh /matrix/common/run.sh install.py packages

# Last, since any later install would put torch's pinned libraries back.
RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=bind,source=inputs/swaps,target=/matrix/inputs \
    --mount=type=secret,id=network --mount=type=cache,id=torch-matrix,target=/matrix/cache \
    sh /matrix/common/run.sh install.py swaps

# The base's own path, less the folders of a torch that this image replaces.
ARG LIBRARY_PATH_KEPT
ENV LD_LIBRARY_PATH=${LIBRARY_PATH_KEPT} PATH=/opt/matrix/venv/bin:${PATH}

FROM environment AS compiler

RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=secret,id=network \
    sh /matrix/common/run.sh toolchain.sh && mkdir -p /matrix/work

# A source build, of which only the wheel leaves. For torch, `matrix` runs this step in a container
# of the stage above, and keeps the build trees in a volume: BuildKit drops idle caches in two days.
FROM compiler AS compile

ARG JOBS
RUN --mount=type=bind,source=common,target=/matrix/common \
    --mount=type=bind,source=inputs/compile,target=/matrix/inputs \
    --mount=type=bind,source=source,target=/matrix/work/source,rw \
    --mount=type=secret,id=network --mount=type=cache,id=torch-matrix,target=/matrix/cache \
    sh /matrix/common/run.sh compile.py /matrix/work

FROM scratch AS wheel
COPY --from=compile /matrix/work/wheel/ /
