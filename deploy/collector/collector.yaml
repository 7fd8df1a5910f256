# A Collector that answers only when the backend has. With no batch processor and no queue of its
# own it holds nothing that a crash could lose: spans wait in nputrace's queue, which is on disk.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400

exporters:
  otlp_http/traces:
    endpoint: ${env:TRACES_ENDPOINT}
    timeout: 8s # less than nputrace waits
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false
  otlp_http/metrics: # for `nputrace watch --metrics`, and for applications
    endpoint: ${env:METRICS_ENDPOINT}
    timeout: 8s
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

extensions:
  health_check:
    endpoint: 0.0.0.0:13133

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/metrics]
