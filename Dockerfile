ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY . .
# requirements.txt also pins the tools for development. As a constraint it sets versions, and adds no package.
# Only the sandbox uses py-rattler, to download its control planes.
RUN python -m venv --without-pip /opt/berth \
    && pip --python /opt/berth/bin/python install --no-cache-dir --constraint requirements.txt . \
    && pip --python /opt/berth/bin/python uninstall --yes py-rattler \
    && /opt/berth/bin/berth --version

FROM ${BASE}
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH
# A number, so that a kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["berth"]
