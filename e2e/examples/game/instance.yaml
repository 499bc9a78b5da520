# One node, on the S3 server that charts/toji/values-demo.yaml adds.
apiVersion: toji.dev/v1alpha1
kind: Instance
metadata:
  name: game
spec:
  processingUnits: 1000
  storage:
    url: s3://toji/game
    endpoint: http://s3:9000
    credentialsSecret: s3-keys
  # Small enough that 3,000 units, which is nine pods, fit in 2 CPUs and 4 GiB with the rest.
  podResourcesPer1000Units: {cpu: 100m, memory: 256Mi}
  volume: {size: 1Gi}
  # Lets these small pods use a whole core when one is idle.
  podTemplate:
    spec:
      containers:
        - name: toji
          resources: {limits: {cpu: "1"}}
