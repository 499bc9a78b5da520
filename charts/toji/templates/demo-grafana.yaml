{{- if .Values.demoGrafana.enabled }}
{{- if not .Values.demoPrometheus.enabled }}
{{- fail "demoGrafana needs demoPrometheus" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: grafana
data:
  datasources.yaml: |
    apiVersion: 1
    datasources:
      - name: Prometheus
        type: prometheus
        access: proxy
        url: http://prometheus:9090
        isDefault: true
        jsonData: {timeInterval: 5s}
  providers.yaml: |
    apiVersion: 1
    providers:
      - {name: toji, type: file, options: {path: /dashboards}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: grafana-dashboards
data: {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: grafana
spec:
  selector: {app.kubernetes.io/name: toji-demo-grafana}
  ports: [{name: http, port: 3000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: grafana
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: toji-demo-grafana}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toji-demo-grafana}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "toji.podSecurity" . | nindent 8 }}
      volumes:
        - {name: config, configMap: {name: grafana}}
        - {name: dashboards, configMap: {name: grafana-dashboards}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: grafana
          image: {{ quote .Values.demoGrafana.image }}
          env:
            # Anyone may look, and there is no administrator whose password could be guessed.
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}
            - {name: GF_AUTH_DISABLE_LOGIN_FORM, value: "true"}
            - {name: GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION, value: "true"}
            - {name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /dashboards/toji-overview.json}
            # It calls nothing outside the cluster.
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES, value: "false"}
            - {name: GF_PLUGINS_PREINSTALL_DISABLED, value: "true"}
            - {name: GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED, value: "true"}
            - {name: GOMEMLIMIT, value: 200MiB}
          readinessProbe:
            httpGet: {path: /api/health, port: 3000}
            periodSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 352Mi}
          volumeMounts:
            - {name: config, subPath: datasources.yaml, mountPath: /etc/grafana/provisioning/datasources/toji.yaml}
            - {name: config, subPath: providers.yaml, mountPath: /etc/grafana/provisioning/dashboards/toji.yaml}
            - {name: dashboards, mountPath: /dashboards}
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
          securityContext: {{- include "toji.containerSecurity" . | nindent 12 }}
{{- end }}
