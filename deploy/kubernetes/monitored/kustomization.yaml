# The base, scraped by a Prometheus that the Prometheus Operator manages.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fairshot
resources:
  - ../base
  - pod-monitor.yaml
