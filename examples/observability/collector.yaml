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
  prometheus:
    endpoint: ${env:COLLECTOR_PROMETHEUS:-127.0.0.1:8889}
    # The names that alerts.yaml and dashboard.json use.
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
  telemetry:
    metrics:
      level: none # the collector's own metrics would take another port
