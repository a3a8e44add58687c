# For a Prometheus in the cluster that no operator manages. Mount the Secret `fairshot-metrics`.
rule_files: [rules.yml]

scrape_configs:
  - job_name: fairshot
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/prometheus/secrets/fairshot-metrics/key
    # Each pod, not the Service: counters belong to one replica.
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [fairshot]
        selectors:
          - role: pod
            label: app.kubernetes.io/name=fairshot
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: http
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
