{{- with .Values.demoLoad }}
{{- if .enabled }}
{{- $loads := dict "game" "game" "mail-global" "mail --index=global" "mail-interleaved" "mail --index=interleaved" }}
# The load goes through the Service, and so reaches every pod. A port-forward would reach only one.
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed.
  name: demo-load-{{ $.Release.Revision }}
spec:
  # It fails until the Instance is ready.
  backoffLimit: 100
  template:
    metadata:
      labels: {app.kubernetes.io/name: toji-demo-load}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      securityContext: {{- include "toji.podSecurity" $ | nindent 8 }}
      # The pod cannot start before the operator has made this for the Instance.
      volumes: [{name: client, secret: {secretName: {{ .instance }}-client}}]
      containers:
        {{- range $name, $workload := $loads }}
        - name: {{ $name }}
          image: {{ include "toji.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - workload
            {{- splitList " " $workload | toYaml | nindent 12 }}
            - --database=demo-{{ $name }}
            - --endpoint={{ $.Values.demoLoad.instance }}:9010
            - --ca=/toji/ca.crt
            - --token-file=/toji/token
            - --seconds={{ int $.Values.demoLoad.seconds }}
            - --concurrency={{ int $.Values.demoLoad.concurrency }}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 48Mi}
          volumeMounts: [{name: client, mountPath: /toji}]
          securityContext: {{- include "toji.containerSecurity" $ | nindent 12 }}
        {{- end }}
{{- end }}
{{- end }}
