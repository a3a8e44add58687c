apiVersion: 1
providers:
  - name: Fairshot
    type: file
    options:
      path: /etc/grafana/dashboards
