apiVersion: v1
kind: Namespace
metadata:
  name: ml
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
  namespace: ml
spec:
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: model
          image: localhost/busybox:test
          imagePullPolicy: Never
          command: [/bin/sh, -c, "echo $NVIDIA_VISIBLE_DEVICES; exec sleep 3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: inference
  namespace: ml
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: inference}
  maxReplicas: 5
  metrics:
    - type: Pods
      pods:
        metric: {name: gpu_utilization}
        target: {type: AverageValue, averageValue: "60"}
