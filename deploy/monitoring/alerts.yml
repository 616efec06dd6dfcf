groups:
  - name: flotilla
    rules:
      - alert: FlotillaNoProgress
        expr: >
          flotilla_job_progress_age_seconds > 300
          unless on (instance) flotilla_job_state{state=~"saving|evaluating"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The job on {{ $labels.instance }} has not trained for five minutes. Its page says whom it waits for.

      - alert: FlotillaNoScheduler
        expr: flotilla_connected == 0 or max by (job) (flotilla_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler leads the job, so nothing is being saved. Start one, or mend etcd.

      - alert: FlotillaOldCheckpoint
        expr: flotilla_job_checkpoint_age_seconds > 3 * (flotilla_job_checkpoint_interval_seconds > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The job on {{ $labels.instance }} has missed three checkpoints. Look at its disk.

      - alert: FlotillaMemoryLow
        expr: flotilla_node_memory_left_bytes / flotilla_node_memory_limit_bytes < 0.15
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has under 15% of its memory left. Raise its limit, or add pservers."

      - alert: FlotillaUnhealthy
        expr: flotilla_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon on {{ $labels.instance }} is stuck.

      - alert: FlotillaCertificateExpiring
        expr: flotilla_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} ends within two weeks. Renew it, and send SIGHUP.
