apiVersion: v2
name: toji
description: The operator for Toji, a distributed SQL database compatible with the Cloud Spanner API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
