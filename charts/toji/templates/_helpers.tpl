{{- define "toji.operator" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "toji.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "toji.operatorLabels" -}}
app.kubernetes.io/name: toji-operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* These two meet the restricted Pod Security Standard. */}}
{{- define "toji.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "toji.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "toji.alerts" -}}
{{ .Files.Get "files/alerts.yaml" | replace "docs/runbook.md" .Values.monitoring.alerts.runbookUrl }}
{{- end }}

{{/* The labels that the dashboards and alerts use, each with the pod's label that it comes from. */}}
{{- define "toji.metricLabels" -}}
toji_instance: __meta_kubernetes_pod_label_toji_dev_instance
toji_node: __meta_kubernetes_pod_label_toji_dev_node
toji_zone: __meta_kubernetes_pod_label_toji_dev_zone
{{- end }}
