# Outside compose, put the scheduler's host in place of "scheduler", and name a file that holds what
# `ms-sched password` prints. With TLS, add `scheme: https` and a `tls_config` to all three parts.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: flotilla-scheduler
    authorization: &password
      credentials_file: /run/secrets/password
    static_configs:
      - targets: ["scheduler:9118"]

  - job_name: flotilla-nodes
    authorization: *password
    http_sd_configs:
      - url: http://scheduler:9118/targets
        authorization: *password
        refresh_interval: 10s
