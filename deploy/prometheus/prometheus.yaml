# Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: cragway
    authorization:
      credentials_file: metrics-key # From `cragway keys create prometheus`.
    file_sd_configs:
      - files: [targets.yaml]
