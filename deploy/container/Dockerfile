# From the top of a clone: docker build --file deploy/container/Dockerfile --tag nputrace:0.2.0 .

FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY exporter exporter
RUN python -m venv /opt/nputrace && /opt/nputrace/bin/pip install --no-cache-dir ".[grpc]"

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home nputrace \
    && install --directory --owner nputrace --group nputrace /var/lib/nputrace
COPY --from=build /opt/nputrace /opt/nputrace
# The default state and trace directories follow these, and so lie in /var/lib/nputrace.
ENV PATH=/opt/nputrace/bin:$PATH XDG_STATE_HOME=/var/lib XDG_DATA_HOME=/var/lib
USER 10001:10001
VOLUME /var/lib/nputrace
EXPOSE 9464
ENTRYPOINT ["nputrace"]
CMD ["watch", "/captures", "--listen", "0.0.0.0:9464", "--log-format", "json"]
