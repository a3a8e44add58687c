# Each pod, not the Service: counters belong to one replica.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fairshot
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshot
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials:
          name: fairshot-metrics
          key: key
