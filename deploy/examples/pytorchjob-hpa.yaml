# A PyTorchJob with an HPA of its own, which allows `behavior`. Leave `elasticPolicy.metrics` out,
# or the operator adds a second HPA and both stop with AmbiguousSelector.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
spec:
  elasticPolicy:
    rdzvBackend: c10d
    minReplicas: 2
    maxReplicas: 8
    maxRestarts: 100
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: your-training-image
              command: [torchrun, train.py]
              resources:
                limits: {nvidia.com/gpu: 1}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: finetune
  annotations:
    # A plain HPA suits a job only if more workers lower each one's load. Synchronous training
    # stays busy at any size: remove this and use a JobScaler for it.
    gpuhpa.dev/allow-plain-hpa: "true"
spec:
  scaleTargetRef: {apiVersion: kubeflow.org/v1, kind: PyTorchJob, name: finetune}
  # Keep these within the job's `elasticPolicy`.
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric:
          name: gpu_utilization
          # The mean over a minute, in place of the default 15 seconds.
          selector:
            matchLabels: {window: 1m}
        target: {type: AverageValue, averageValue: "60"}
  behavior:
    scaleUp:
      # Each resize restarts training, so grow by at most half in five minutes.
      policies:
        - {type: Percent, value: 50, periodSeconds: 300}
    scaleDown:
      # Longer than a checkpoint, during which the GPUs are idle.
      stabilizationWindowSeconds: 900
