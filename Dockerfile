# The release of Python that the tests run on. Pin it by digest in your own build, if you like.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY constraints.txt pyproject.toml README.md ./
COPY src src
# The wheel is built apart, so that the build's own tools are pinned too and stay behind.
RUN python -m venv /tools \
    && /tools/bin/pip install --constraint constraints.txt hatchling \
    && /tools/bin/hatchling build --target wheel
# pip compiles what it installs. A read-only container could not, and would at every start.
RUN python -m venv --without-pip /opt/grove \
    && /tools/bin/pip --python /opt/grove/bin/python install \
       --constraint constraints.txt --only-binary :all: dist/*.whl

# The init container that holds pods back runs in this image too. It needs sh, grep and sleep, a
# numeric user, and a build for the workloads' architecture.
FROM ${PYTHON_IMAGE}
COPY --from=build /opt/grove /opt/grove
ENV PATH=/opt/grove/bin:$PATH
USER 65532:65532
ENTRYPOINT ["grove", "operator"]
