apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fairshot
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: fairshot
  minReplicas: 2
  maxReplicas: 10 # Each holds connections to PostgreSQL: see docs/deployment.md before raising it.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
  behavior:
    # A new pod spends its first moments indexing, which is not demand.
    scaleUp:
      stabilizationWindowSeconds: 60
