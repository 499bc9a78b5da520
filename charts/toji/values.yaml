# The image holds both the operator and the server. None is published: build it from the Dockerfile.
image:
  repository: localhost/toji
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# For the operator's pods. An Instance names its own, in spec.podTemplate.
imagePullSecrets: []

# The namespaces whose Instances the operator runs, and the only ones where it has rights. Empty: all.
watchNamespaces: []

# One replica leads, and the others wait for its lease.
replicas: 2
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
# A filter such as `info` or `toji_operator=debug`.
logLevel: info

monitoring:
  # A ConfigMap for each Grafana dashboard, with the label that its sidecar looks for.
  dashboards:
    enabled: true
    labels: {grafana_dashboard: "1"}
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Where those on call can read docs/runbook.md.
    runbookUrl: docs/runbook.md

# For trying Toji out: see values-demo.yaml.
demoStore:
  enabled: false
demoPrometheus:
  enabled: false
demoGrafana:
  enabled: false
demoLoad:
  enabled: false
