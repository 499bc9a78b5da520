# Adds one small S3 server at http://s3:9000, its bucket, and the Secret `s3-keys`.
# It keeps a single copy on one volume, so use it for nothing that matters.
demoStore:
  enabled: true
  image: docker.io/chrislusf/seaweedfs:4.18
  bucket: toji
  size: 10Gi
  accessKeyId: demo
  secretAccessKey: demo-secret
