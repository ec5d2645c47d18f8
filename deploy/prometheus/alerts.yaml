# Alert rules for Prometheus. docs/operations.md says what to do about each.
# Metrics with a shard label are the same in every process, hence max. The times suit --flush 5m.
groups:
  - name: fleetprof
    rules:
      - alert: FleetprofShardStalled
        expr: max by (shard) (fleetprof_backlog_age_seconds) > 1200
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }} has not committed its oldest batch for 20 minutes.
      - alert: FleetprofQueueNearlyFull
        expr: max by (shard) (fleetprof_backlog_bytes / fleetprof_backlog_capacity_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue of shard {{ $labels.shard }} is nearly full, and producers will have to wait.
      - alert: FleetprofBackendDown
        expr: max(fleetprof_status_up) == 0 or absent(fleetprof_status_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process reaches both NATS and the store.
      - alert: FleetprofCommitsFailing
        expr: sum(increase(fleetprof_commits_total{result="error"}[10m])) > 5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Commits keep failing. The batches stay queued.
      - alert: FleetprofCommitConflicts
        expr: sum(increase(fleetprof_commits_total{result="conflict"}[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: Workers stall past their lease, and their work is done again.
      - alert: FleetprofBatchesLost
        expr: max by (shard) (increase(fleetprof_lost_batches_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Acknowledged batches left shard {{ $labels.shard }} before a worker read them.
      - alert: FleetprofBatchesRejected
        expr: max by (shard) (delta(fleetprof_rejected_batches[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} has set batches aside. See 'fleetprof rejected list'.
      - alert: FleetprofUploadsOverdue
        expr: max by (shard) (increase(fleetprof_overdue_batches_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Batches were counted without the binary that they waited for.
      - alert: FleetprofHostClockWrong
        expr: max(increase(fleetprof_retimed_batches_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A host's clock is far off. 'fleetprof status' names it.
      - alert: FleetprofFramesUnnamed
        expr: sum(rate(fleetprof_frames_total{named="false"}[1h])) / sum(rate(fleetprof_frames_total[1h])) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a fifth of all frames have no name. See 'fleetprof symbols missing'.
      - alert: FleetprofStacksCut
        expr: sum(rate(fleetprof_samples_total{unwind!="complete"}[1h])) / sum(rate(fleetprof_samples_total[1h])) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Over a fifth of all stacks are cut short. See the web page's health view.
      - alert: FleetprofSamplesLost
        expr: sum(rate(fleetprof_lost_samples_total[1h])) / sum(rate(fleetprof_samples_total[1h])) > 0.01
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Kernels or spools drop over 1% of the samples.
      - alert: FleetprofIncidentOpen
        expr: max by (kind) (fleetprof_incidents) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A fault of the kind {{ $labels.kind }} is being worked around; 'fleetprof status' gives the cause.
      - alert: FleetprofJobFailing
        expr: sum by (task) (increase(fleetprof_job_runs_total{result="error"}[1h])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The periodic job {{ $labels.task }} keeps failing.
