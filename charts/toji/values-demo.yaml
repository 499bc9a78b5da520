# Adds one small S3 server at http://s3:9000, its bucket, and the Secret `s3-keys`.
# It keeps a single copy on one volume, so use it for nothing that matters.
demoStore:
  enabled: true
  image: docker.io/chrislusf/seaweedfs:4.18
  bucket: toji
  size: 10Gi
  accessKeyId: demo
  secretAccessKey: demo-secret

# Scrapes the pods and the operator, and evaluates the alerts. It forgets all when it restarts.
demoPrometheus:
  enabled: true
  image: docker.io/prom/prometheus:v3.15.0

# Shows the dashboards to whoever reaches it, with no login:
#   kubectl port-forward service/grafana 3000
demoGrafana:
  enabled: true
  # From 13 on, each data source is a process of its own, which a small cluster has no room for.
  image: docker.io/grafana/grafana:12.4.15

# The game and both mail services, from inside the cluster. They wait for the Instance, run for
# so many seconds, and run again after each `helm upgrade`.
demoLoad:
  enabled: true
  instance: game
  seconds: 3600
  concurrency: 2

resources:
  limits: {memory: 128Mi}
