apiVersion: 1
providers:
  - {name: cragway, type: file, options: {path: /etc/grafana/dashboards}}
