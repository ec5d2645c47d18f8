# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # Two workers report the same stalled shard, and a shard that commits every five minutes.
      - {series: 'fleetprof_backlog_age_seconds{shard="0",instance="a"}', values: 0+60x40}
      - {series: 'fleetprof_backlog_age_seconds{shard="0",instance="b"}', values: 0+60x40}
      - {series: 'fleetprof_backlog_age_seconds{shard="1",instance="a"}', values: 300x40}
      - {series: 'fleetprof_status_up{instance="a"}', values: 0x40}
      - {series: 'fleetprof_status_up{instance="b"}', values: 1x20 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: FleetprofShardStalled}
      - eval_time: 30m
        alertname: FleetprofShardStalled
        exp_alerts:
          - exp_labels: {shard: "0", severity: critical}
            exp_annotations: {summary: Shard 0 has not committed its oldest batch for 20 minutes.}
      - {eval_time: 20m, alertname: FleetprofBackendDown}
      - eval_time: 30m
        alertname: FleetprofBackendDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No process reaches both NATS and the store.}
