# An OpenTelemetry Collector that takes OTLP and serves it to Prometheus.
# Nothing here authenticates, and the labels name your tenants, so it listens on loopback until told otherwise.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_OTLP_GRPC:-127.0.0.1:4317}
      http:
        endpoint: ${env:COLLECTOR_OTLP_HTTP:-127.0.0.1:4318}

exporters:
  # The defaults give the names that alerts.yaml and dashboard.json use. A collector rejects a key that is newer than it.
  prometheus:
    endpoint: ${env:COLLECTOR_PROMETHEUS:-127.0.0.1:8889}

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
  telemetry:
    metrics:
      level: none # the collector's own metrics would take another port
