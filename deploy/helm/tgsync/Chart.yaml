apiVersion: v2
name: tgsync
description: Keeps AWS load-balancer target groups in step with Kubernetes endpoints
type: application
# Both are the crate's version, and a test keeps them so.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [aws, load-balancer, target-group]
