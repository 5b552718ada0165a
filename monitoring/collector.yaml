receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # When it refuses spans, perdure keeps them in the store and sends them later.
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  otlphttp:
    endpoint: http://jaeger:4318
  prometheus:
    endpoint: 0.0.0.0:8889
    # Until then, a restarted runtime's gauges are added to those of its predecessor.
    metric_expiration: 90s

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlphttp]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
