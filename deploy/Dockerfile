# From the repository's root: docker build -f deploy/Dockerfile -t fairshot .

FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=redis,postgres
WORKDIR /src
COPY . .
RUN python -m venv /opt/fairshot \
    && /opt/fairshot/bin/pip install --no-cache-dir -c scripts/constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/fairshot fairshot \
    && install -d -o 10001 -g 10001 /var/lib/fairshot
COPY --from=build /opt/fairshot /opt/fairshot
# Everything that is written, models included, goes to /var/lib/fairshot or /tmp.
ENV PATH=/opt/fairshot/bin:$PATH \
    HOME=/var/lib/fairshot \
    FAIRSHOT_STATE=/var/lib/fairshot/state \
    FAIRSHOT_CONFIG=/config/fairshot.toml
# ONNX Runtime, which runs the embedder, would otherwise report to Microsoft.
ENV ORT_DISABLE_TELEMETRY=1
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/fairshot
EXPOSE 8000
HEALTHCHECK --start-period=10m --timeout=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["fairshot"]
CMD ["serve", "--host", "0.0.0.0"]
