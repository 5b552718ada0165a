# A collector, Jaeger, Prometheus and Grafana on one machine: `docker compose up` in this folder.
# Then run perdure with OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318.
name: perdure-monitoring
services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    command: [--config=/etc/collector.yaml]
    volumes: ["./collector.yaml:/etc/collector.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/perdure.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/perdure.yaml:ro
      - ./dashboard.json:/var/lib/grafana/dashboards/perdure.json:ro
    ports: ["127.0.0.1:3000:3000"]
