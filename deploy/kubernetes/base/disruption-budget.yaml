apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairshot
spec:
  maxUnavailable: 25%
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshot
