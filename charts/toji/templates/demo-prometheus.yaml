{{- define "toji.prometheusConfig" -}}
global: {scrape_interval: 5s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: toji
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [{{ quote .Release.Namespace }}]}
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name]
        regex: (toji|toji-operator);http
      - {target_label: namespace, source_labels: [__meta_kubernetes_namespace]}
      - {target_label: pod, source_labels: [__meta_kubernetes_pod_name]}
      {{- range $label, $source := include "toji.metricLabels" . | fromYaml }}
      - {target_label: {{ $label }}, source_labels: [{{ $source }}]}
      {{- end }}
{{- end }}

{{- if .Values.demoPrometheus.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: prometheus
data:
  prometheus.yaml: | {{- include "toji.prometheusConfig" . | nindent 4 }}
  alerts.yaml: | {{- include "toji.alerts" . | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: prometheus
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: prometheus
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: prometheus
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: prometheus}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Service
metadata:
  name: prometheus
spec:
  selector: {app.kubernetes.io/name: toji-demo-prometheus}
  ports: [{name: http, port: 9090}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prometheus
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: toji-demo-prometheus}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toji-demo-prometheus}
      annotations:
        toji.dev/config: {{ print (include "toji.prometheusConfig" .) (include "toji.alerts" .) | sha256sum | quote }}
    spec:
      serviceAccountName: prometheus
      enableServiceLinks: false
      securityContext: {{- include "toji.podSecurity" . | nindent 8 }}
      volumes:
        - {name: config, configMap: {name: prometheus}}
        - {name: data, emptyDir: {}}
      containers:
        - name: prometheus
          image: {{ quote .Values.demoPrometheus.image }}
          args:
            - --config.file=/config/prometheus.yaml
            - --storage.tsdb.path=/data
            - --storage.tsdb.retention.time=1d
          readinessProbe:
            httpGet: {path: /-/ready, port: 9090}
            periodSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 224Mi}
          volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
          securityContext: {{- include "toji.containerSecurity" . | nindent 12 }}
{{- end }}
