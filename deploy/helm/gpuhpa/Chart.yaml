apiVersion: v2
name: gpuhpa
description: Scale workloads on GPU load with the stock HorizontalPodAutoscaler
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gpu, autoscaling, hpa, custom-metrics, nvidia]
