global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Without a collector, name one `perdure serve` here. Each one reports its whole runtime.
  - job_name: perdure
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
