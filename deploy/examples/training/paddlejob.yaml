apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle
spec:
  elasticPolicy: {minReplicas: 2, maxReplicas: 8, maxRestarts: 100}
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: paddle
              image: example.com/your-trainer
              command: [python, -m, paddle.distributed.launch, "--nnodes=2:8", train.py]
              resources:
                limits: {nvidia.com/gpu: 1}
---
apiVersion: gpuhpa.dev/v1alpha1
kind: JobScaler
metadata:
  name: paddle
spec:
  jobRef: {apiVersion: kubeflow.org/v1, kind: PaddleJob, name: paddle}
  minReplicas: 2
  maxReplicas: 8
  target: 70
