# Kubeflow's training operator makes the HPA from `elasticPolicy`. That HPA's `behavior` cannot be
# set; see pytorchjob-hpa.yaml for a job that needs it.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic
  annotations:
    # A plain HPA suits a job only if more workers lower each one's load. Synchronous training
    # stays busy at any size: remove this and use a JobScaler for it.
    gpuhpa.dev/allow-plain-hpa: "true"
spec:
  elasticPolicy:
    rdzvBackend: c10d
    minReplicas: 1
    maxReplicas: 8
    # A resize restarts the workers, and can count as a restart.
    maxRestarts: 100
    metrics:
      - type: Pods
        pods:
          metric: {name: gpu_utilization}
          target: {type: AverageValue, averageValue: "60"}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      # With Never, losing a worker can fail the whole job.
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: your-training-image
              command: [torchrun, train.py]
              resources:
                limits: {nvidia.com/gpu: 1}
