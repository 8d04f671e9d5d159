# One image holds the exporter and the adapter.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS empty-environment
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN python -m venv --without-pip /opt/gpuhpa
WORKDIR /src

# A layer apart from the application, so that most upgrades pull little.
FROM empty-environment AS dependencies
COPY requirements/runtime.txt .
RUN python -m pip --python /opt/gpuhpa/bin/python install --quiet \
        --require-hashes --no-deps --only-binary :all: -r runtime.txt

FROM empty-environment AS application
COPY requirements/build.txt .
RUN python -m pip install --quiet --require-hashes --no-deps --only-binary :all: -r build.txt
# The sandbox is left out, so the image cannot simulate a GPU.
COPY pyproject.toml README.md LICENSE ./
COPY common common
COPY exporters exporters
COPY adapter adapter
RUN python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist . \
    && python -m pip --python /opt/gpuhpa/bin/python install --quiet --no-deps dist/*.whl \
    && rm /opt/gpuhpa/bin/gpuhpa-sandbox

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="gpuhpa" \
      org.opencontainers.image.description="GPU load for the Kubernetes HorizontalPodAutoscaler" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=dependencies /opt/gpuhpa /opt/gpuhpa
COPY --from=application /opt/gpuhpa /opt/gpuhpa
ENV PATH=/opt/gpuhpa/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 65532:65532
CMD ["gpuhpa", "--help"]
