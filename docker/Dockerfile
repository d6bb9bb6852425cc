# One image for every service. VARIANT is cpu or cuda; torch's own wheels bring the CUDA libraries.
ARG PYTHON=python:3.11-slim-trixie

FROM $PYTHON AS build
ARG VARIANT=cpu
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml constraints.txt ./
ENV UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never VIRTUAL_ENV=/opt/tillwise
# The dependencies have a layer of their own, so that a change to our code does not fetch them again.
RUN --mount=type=cache,target=/root/.cache/uv \
    case "$VARIANT" in cpu) export UV_TORCH_BACKEND=cpu ;; cuda) ;; *) exit 1 ;; esac \
    && uv venv /opt/tillwise \
    && uv pip install --constraint constraints.txt --requirement pyproject.toml --extra team --extra tagger
COPY . .
RUN uv build --wheel --out-dir /wheel

FROM $PYTHON
# curl is for the health checks, libgomp for LightGBM, and PostgreSQL's client, which must be as new as the
# server, for backups.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tillwise
COPY --from=build /opt/tillwise /opt/tillwise
RUN --mount=from=build,source=/wheel,target=/wheel \
    pip --python /opt/tillwise/bin/python install --no-cache-dir --no-deps --no-index /wheel/*.whl
ENV PATH=/opt/tillwise/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/tillwise
CMD ["tillwise", "--help"]
