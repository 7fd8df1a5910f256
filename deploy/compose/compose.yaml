# The whole stack on one machine, for a desk. Its ports are on loopback, since nothing in it has a
# login. Jaeger keeps the newest traces, in memory.
#
#   CAPTURES=/srv/captures docker compose up --build

name: nputrace

services:
  nputrace:
    build:
      context: ../..
      dockerfile: deploy/container/Dockerfile
    command: [watch, --config, /etc/nputrace/nputrace.toml]
    volumes:
      - ${CAPTURES:-../../docs/examples}:/captures:ro
      - ./nputrace.toml:/etc/nputrace/nputrace.toml:ro
      - nputrace:/var/lib/nputrace
    ports: ["127.0.0.1:9464:9464"]
    mem_limit: 2304m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/healthz')
    depends_on: [collector]
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config, /etc/collector.yaml]
    environment:
      TRACES_ENDPOINT: http://jaeger:4318
      METRICS_ENDPOINT: http://prometheus:9090/api/v1/otlp
    volumes: ["../collector/collector.yaml:/etc/collector.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"] # for applications' own spans
    depends_on: [jaeger]
    restart: unless-stopped

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config, /etc/jaeger.yaml]
    environment:
      GOMEMLIMIT: 1800MiB
    mem_limit: 2g # for larger models, raise both, or lower max_traces in jaeger.yaml
    volumes: ["../jaeger/jaeger.yaml:/etc/jaeger.yaml:ro"]
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.4.1
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.0.2
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ../grafana/datasources.yaml:/etc/grafana/provisioning/datasources/nputrace.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [jaeger, prometheus]
    restart: unless-stopped

volumes:
  nputrace:
  prometheus:
