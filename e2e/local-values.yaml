# What changes in the demo on local-cluster, which has only the images that load-images packs.
demoPrometheus:
  image: localhost/prometheus:local
demoGrafana:
  enabled: false
