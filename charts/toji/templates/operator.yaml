apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "toji.operator" . }}
  labels: {{- include "toji.operatorLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "toji.operatorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "toji.operatorLabels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "toji.operator" . }}
      securityContext: {{- include "toji.podSecurity" . | nindent 8 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "toji.operatorLabels" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "toji.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/toji-operator]
          args:
            - run
            - --image={{ include "toji.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --metrics-listen=0.0.0.0:9021
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          ports: [{name: http, containerPort: 9021}]
          env:
            - {name: RUST_LOG, value: {{ quote .Values.logLevel }}}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "toji.containerSecurity" . | nindent 12 }}
