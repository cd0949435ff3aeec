apiVersion: v2
name: gpuswap
description: GPU memory quotas and swapping, on the nodes that are labelled for it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
