# For `promtool test rules`. A value is a minute, and each check lists all the alerts that fire.
rule_files: [../toji/files/alerts.yaml]
tests:
  - name: A node loses its quorum
    interval: 1m
    input_series:
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Available", reason="NoQuorum"}
        values: 0x20
      - series: toji_instance_pods{namespace="db", toji_instance="game", state="wanted"}
        values: 3x20
    promql_expr_test:
      - {eval_time: 1m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing", namespace="db"})', exp_samples: []}
      - {eval_time: 3m, expr: *firing, exp_samples: [{labels: '{alertname="TojiUnavailable"}', value: 1}]}

  - name: A suspended instance is no trouble
    interval: 1m
    input_series:
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Available", reason="NoQuorum"}
        values: 0x30
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Ready", reason="Suspended"}
        values: 0x30
      - series: toji_instance_pods{namespace="db", toji_instance="game", state="wanted"}
        values: 0x30
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}

  - name: A leader hands over, and later there is none
    interval: 1m
    input_series:
      - series: toji_leader{namespace="db", toji_instance="game", toji_node="1", pod="a"}
        values: 1x4 0x20
      - series: toji_leader{namespace="db", toji_instance="game", toji_node="1", pod="b"}
        values: 0x4 1x5 0x14
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 14m, expr: *firing, exp_samples: [{labels: '{alertname="TojiNodeHasNoLeader"}', value: 1}]}

  - name: Aborts are not failures, but UNAVAILABLE is
    interval: 1m
    input_series:
      - series: toji_request_duration_seconds_count{namespace="db", toji_instance="game", toji_node="1"}
        values: 0+1000x40
      - series: toji_request_errors_total{namespace="db", toji_instance="game", toji_node="1", code="ABORTED"}
        values: 0+500x40
      - series: toji_request_errors_total{namespace="db", toji_instance="game", toji_node="1", code="UNAVAILABLE"}
        values: 0+10x20 300+100x19
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 32m, expr: *firing, exp_samples: [{labels: '{alertname="TojiCallsFail"}', value: 1}]}

  - name: A volume fills up
    interval: 1m
    input_series:
      - series: toji_disk_full{namespace="db", toji_instance="game", toji_node="1", pod="a"}
        values: 0x5 1x5
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 8m, expr: *firing, exp_samples: [{labels: '{alertname="TojiDiskFull"}', value: 1}]}

  - name: An old checkpoint matters only once there have been commits
    interval: 1m
    input_series:
      - series: toji_checkpoint_age_seconds{namespace="db", toji_instance="game", toji_node="1"}
        values: 0+60x50
      - series: toji_commits_total{namespace="db", toji_instance="game", toji_node="1"}
        values: 7x30 8+1x19
    promql_expr_test:
      - {eval_time: 34m, expr: *firing, exp_samples: []}
      - {eval_time: 40m, expr: *firing, exp_samples: [{labels: '{alertname="TojiCheckpointLate"}', value: 1}]}

  - name: An instance stays unready for one reason after another
    interval: 1m
    input_series:
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Ready", reason="Starting"}
        values: 0x9 stale
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Ready", reason="Unschedulable"}
        values: _x10 0x10
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - {eval_time: 16m, expr: *firing, exp_samples: [{labels: '{alertname="TojiNotReady"}', value: 1}]}

  - name: The bucket fails now and then, and then mostly
    interval: 1m
    input_series:
      - series: toji_store_request_duration_seconds_count{namespace="db", toji_instance="game", toji_node="1"}
        values: 0+100x40
      - series: toji_store_request_errors_total{namespace="db", toji_instance="game", toji_node="1"}
        values: 0+1x20 100+80x19
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="TojiStoreFails"}', value: 1}]}

  - name: One pod of a node is saturated
    interval: 1m
    input_series:
      - series: toji_cpu_cores{namespace="db", toji_instance="game", toji_node="1", pod="a"}
        values: 1.3x20 1.9x30
      - series: toji_cpu_budget_cores{namespace="db", toji_instance="game", toji_node="1", pod="a"}
        values: 2x50
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - {eval_time: 45m, expr: *firing, exp_samples: [{labels: '{alertname="TojiCpuHigh"}', value: 1}]}

  - name: The autoscaler lacks figures, and then meets a hotspot
    interval: 1m
    input_series:
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Autoscaling", reason="MetricsMissing"}
        values: 0x20 stale
      - series: toji_instance_condition{namespace="db", toji_instance="game", type="Autoscaling", reason="Hotspot"}
        values: _x21 0x20
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 37m, expr: *firing, exp_samples: [{labels: '{alertname="TojiAutoscalerStuck"}', value: 1}]}

  - name: A follower falls behind
    interval: 1m
    input_series:
      - series: toji_log_lag_entries{namespace="db", toji_instance="game", toji_node="1"}
        values: 50x15 20000x15
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 27m, expr: *firing, exp_samples: [{labels: '{alertname="TojiFollowerLags"}', value: 1}]}

  - name: An upgrade changes the leader a few times, and a bad network many
    interval: 1m
    input_series:
      - series: toji_leader_changes_total{namespace="db", toji_instance="game", toji_node="1"}
        values: 1 2 3 4x20 6+2x20
    promql_expr_test:
      - {eval_time: 20m, expr: *firing, exp_samples: []}
      - {eval_time: 40m, expr: *firing, exp_samples: [{labels: '{alertname="TojiLeaderFlaps"}', value: 1}]}

  - name: Compaction falls behind
    interval: 1m
    input_series:
      - series: toji_compaction_debt_bytes{namespace="db", toji_instance="game", toji_node="1"}
        values: 1000000000x35 5000000000x35
    promql_expr_test:
      - {eval_time: 60m, expr: *firing, exp_samples: []}
      - {eval_time: 67m, expr: *firing, exp_samples: [{labels: '{alertname="TojiCompactionBehind"}', value: 1}]}

  - name: The operator's standby is there, and does not take over
    interval: 1m
    input_series:
      - {series: 'toji_operator_leader{pod="a"}', values: 1x10 stale}
      - {series: 'toji_operator_leader{pod="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: TojiOperatorDown, exp_alerts: []}
      - eval_time: 17m
        alertname: TojiOperatorDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No Toji operator is working, so nothing is repaired or resized.
              runbook_url: docs/runbook.md#tojioperatordown
