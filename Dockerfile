# An image for cluster nodes. Ray and Python must match the machine that submits:
# `distcl cluster init` prints the build command with that machine's versions.
ARG RAY=2.61.0
ARG PYTHON=311
FROM rayproject/ray:${RAY}-py${PYTHON}-gpu
ARG RAY
COPY --chown=ray . /tmp/distcl
RUN pip install --no-cache-dir "ray==${RAY}" /tmp/distcl && rm -rf /tmp/distcl/* && distcl --version
ENV RAY_USAGE_STATS_ENABLED=0
