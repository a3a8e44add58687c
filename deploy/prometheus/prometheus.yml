# For compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

# To be paged, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: fairshot
    authorization:
      credentials_file: /run/secrets/metrics_key
    # Each container by its own address: counters belong to one replica.
    dns_sd_configs:
      - names: [fairshot]
        type: A
        port: 8000
