# Needs the Secret `fairshot`, and a Redis and a PostgreSQL of yours: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fairshot
labels:
  - pairs:
      app.kubernetes.io/name: fairshot
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
# Its name gets a hash of its contents, so an edit rolls the pods.
configMapGenerator:
  - name: fairshot-config
    files: [fairshot.toml, pool.csv]
