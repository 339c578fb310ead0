# One image for the SuperLink and every SuperNode.
FROM python:3.11-slim AS build
# The build of torch on PyPI brings gigabytes of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /app/
COPY psan_flwr/deploy/templates/constraints.txt /app/psan_flwr/deploy/templates/
RUN python -m venv /venv
RUN /venv/bin/pip install --no-cache-dir --no-deps --index-url "$TORCH_INDEX" -c /app/constraints.txt torch
COPY . /app
# Files that were copied under a strict umask must be readable to the image's user.
RUN chmod -R a+rX /app
RUN /venv/bin/pip install --no-cache-dir -c /app/constraints.txt /app && rm -rf /app/build

FROM python:3.11-slim
COPY --from=build /venv /venv
COPY --from=build /app /app
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 psan \
    && install -d -o psan -g psan /keys /node-keys /state /models /work /work/outputs
USER psan
WORKDIR /work
ENV PATH=/venv/bin:$PATH FLWR_HOME=/state/flwr PSAN_CACHE_DIR=/state/cache \
    FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
