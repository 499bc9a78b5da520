{{- with .Values.monitoring }}
{{- if .dashboards.enabled }}
{{- range $path, $_ := $.Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard-{{ base $path | trimPrefix "toji-" | trimSuffix ".json" }}
  labels: {{ toJson $.Values.monitoring.dashboards.labels }}
data: {{- ($.Files.Glob $path).AsConfig | nindent 2 }}
{{- end }}
{{- end }}

{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson .podMonitor.labels }}
spec:
  {{- if $.Values.watchNamespaces }}
  namespaceSelector: {matchNames: {{ append $.Values.watchNamespaces $.Release.Namespace | uniq | toJson }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [toji, toji-operator]}
  podMetricsEndpoints:
    - port: http
      # The operator's series have the namespace of the Instance that they are about.
      honorLabels: true
      relabelings:
        {{- range $label, $source := include "toji.metricLabels" $ | fromYaml }}
        - {targetLabel: {{ $label }}, sourceLabels: [{{ $source }}]}
        {{- end }}
{{- end }}

{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson .alerts.labels }}
spec: {{- include "toji.alerts" $ | nindent 2 }}
{{- end }}
{{- end }}
