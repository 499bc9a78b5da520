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
