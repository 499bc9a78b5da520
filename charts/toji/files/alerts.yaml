groups:
  - name: toji
    rules:
      - alert: TojiUnavailable
        expr: |
          max by (namespace, toji_instance) (toji_instance_condition{type="Available"}) == 0
          unless on (namespace, toji_instance) toji_instance_pods{state="wanted"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A node of {{ $labels.namespace }}/{{ $labels.toji_instance }} has fewer than two ready pods."
          runbook_url: "docs/runbook.md#tojiunavailable"

      - alert: TojiNodeHasNoLeader
        expr: max by (namespace, toji_instance, toji_node) (toji_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.toji_node }} of {{ $labels.namespace }}/{{ $labels.toji_instance }} has no leader."
          runbook_url: "docs/runbook.md#tojinodehasnoleader"

      - alert: TojiCallsFail
        expr: |
          sum by (namespace, toji_instance) (rate(toji_request_errors_total{code=~"UNAVAILABLE|INTERNAL|DATA_LOSS|UNKNOWN"}[5m]))
          / sum by (namespace, toji_instance) (rate(toji_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.namespace }}/{{ $labels.toji_instance }} fail through no fault of their own."
          runbook_url: "docs/runbook.md#tojicallsfail"

      - alert: TojiDiskFull
        expr: toji_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is full."
          runbook_url: "docs/runbook.md#tojidiskfull"

      - alert: TojiCheckpointLate
        expr: |
          min by (namespace, toji_instance) (toji_checkpoint_age_seconds) > 600
          and sum by (namespace, toji_instance) (increase(toji_commits_total[5m] offset 5m)) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Commits to {{ $labels.namespace }}/{{ $labels.toji_instance }} have not reached the bucket for {{ $value | humanizeDuration }}."
          runbook_url: "docs/runbook.md#tojicheckpointlate"

      - alert: TojiNotReady
        expr: |
          max by (namespace, toji_instance) (toji_instance_condition{type="Ready"}) == 0
          unless on (namespace, toji_instance) toji_instance_condition{reason="Suspended"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.toji_instance }} is not as its spec asks."
          runbook_url: "docs/runbook.md#tojinotready"

      - alert: TojiStoreFails
        expr: |
          sum by (namespace, toji_instance) (rate(toji_store_request_errors_total[5m]))
          / sum by (namespace, toji_instance) (rate(toji_store_request_duration_seconds_count[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests from {{ $labels.namespace }}/{{ $labels.toji_instance }} to its bucket fail."
          runbook_url: "docs/runbook.md#tojistorefails"

      - alert: TojiCpuHigh
        expr: max by (namespace, toji_instance, toji_node) (avg_over_time(toji_cpu_cores[5m]) / toji_cpu_budget_cores) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.toji_node }} of {{ $labels.namespace }}/{{ $labels.toji_instance }} uses {{ $value | humanizePercentage }} of its CPU."
          runbook_url: "docs/runbook.md#tojicpuhigh"

      - alert: TojiAutoscalerStuck
        expr: |
          max by (namespace, toji_instance, reason) (
            toji_instance_condition{type="Autoscaling", reason=~"AtMaximum|Hotspot"}
          ) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.toji_instance }} needs more units, and does not get them: {{ $labels.reason }}."
          runbook_url: "docs/runbook.md#tojiautoscalerstuck"

      - alert: TojiFollowerLags
        expr: max by (namespace, toji_instance, toji_node) (toji_log_lag_entries) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A pod of node {{ $labels.toji_node }} of {{ $labels.namespace }}/{{ $labels.toji_instance }} is far behind its leader."
          runbook_url: "docs/runbook.md#tojifollowerlags"

      - alert: TojiLeaderFlaps
        expr: max by (namespace, toji_instance, toji_node) (increase(toji_leader_changes_total[15m])) > 8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.toji_node }} of {{ $labels.namespace }}/{{ $labels.toji_instance }} keeps changing its leader."
          runbook_url: "docs/runbook.md#tojileaderflaps"

      - alert: TojiCompactionBehind
        expr: max by (namespace, toji_instance, toji_node) (toji_compaction_debt_bytes) > 4 * 1024 ^ 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.toji_node }} of {{ $labels.namespace }}/{{ $labels.toji_instance }} has {{ $value | humanize1024 }}B to compact."
          runbook_url: "docs/runbook.md#tojicompactionbehind"

      - alert: TojiOperatorDown
        expr: absent(toji_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No Toji operator is working, so nothing is repaired or resized."
          runbook_url: "docs/runbook.md#tojioperatordown"
