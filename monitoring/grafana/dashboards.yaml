apiVersion: 1
providers:
  - name: perdure
    type: file
    options:
      path: /var/lib/grafana/dashboards
