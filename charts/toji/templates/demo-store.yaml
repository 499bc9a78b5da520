{{- with .Values.demoStore }}
{{- if .enabled }}
apiVersion: v1
kind: Secret
metadata:
  name: s3-keys
stringData:
  AWS_ACCESS_KEY_ID: {{ quote .accessKeyId }}
  AWS_SECRET_ACCESS_KEY: {{ quote .secretAccessKey }}
---
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app.kubernetes.io/name: toji-demo-store}
  ports: [{name: s3, port: 9000}]
---
# A StatefulSet's volume outlives the release, as the instances' volumes do.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: s3
spec:
  serviceName: s3
  selector:
    matchLabels: {app.kubernetes.io/name: toji-demo-store}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .size }}}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toji-demo-store}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext: {{- include "toji.podSecurity" $ | nindent 8 }}
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: seaweedfs
          image: {{ quote .image }}
          command: [/usr/bin/weed]
          args:
            - server
            - -dir=/data
            - -ip=127.0.0.1
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=256
            - -volume.max=0
            - -volume.preStopSeconds=0
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=9000
            - -s3.port.iceberg=0
          env: [{name: GOMEMLIMIT, value: 384MiB}]
          envFrom: [{secretRef: {name: s3-keys}}]
          # The pod has started once its bucket exists.
          startupProbe:
            exec:
              command:
                - /bin/sh
                - -c
                - >-
                  wget -qO /dev/null http://127.0.0.1:8888/buckets/{{ .bucket }}/ ||
                  { echo s3.bucket.create -name {{ .bucket }} | weed shell -master 127.0.0.1:9333; exit 1; }
            periodSeconds: 2
            timeoutSeconds: 20
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /healthz, port: 9000}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}]
          securityContext: {{- include "toji.containerSecurity" $ | nindent 12 }}
{{- end }}
{{- end }}
