# One image for every service. VARIANT is cpu or cuda; torch's own wheels bring the CUDA libraries.
ARG PYTHON=python:3.11-slim-trixie

# `--build-context wheels=FOLDER` puts a folder of your own wheels in place of this empty one.
FROM scratch AS wheels
WORKDIR /empty

FROM $PYTHON AS build
ARG VARIANT=cpu
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml constraints.txt ./
COPY docker/torch-options docker/
ENV UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never VIRTUAL_ENV=/opt/tillwise
# The dependencies have a layer of their own, so that a change to our code does not fetch them again.
RUN --mount=type=cache,target=/root/.cache/uv --mount=type=bind,from=wheels,target=/wheels \
    uv venv /opt/tillwise \
    && options=$(PIP_FIND_LINKS=/wheels sh docker/torch-options "$VARIANT") \
    && uv pip install $options --constraint constraints.txt --requirement pyproject.toml --extra team --extra tagger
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
RUN --mount=type=bind,from=build,source=/wheel,target=/wheel \
    pip --python /opt/tillwise/bin/python install --no-cache-dir --no-deps --no-index /wheel/*.whl
# On a GPU, torch would compile some operations with a C compiler, which the image does without.
ENV PATH=/opt/tillwise/bin:$PATH PYTHONUNBUFFERED=1 TORCH_DISABLE_NATIVE_JIT=1
USER 10001
WORKDIR /home/tillwise
CMD ["tillwise", "--help"]
