# With completions equal to parallelism, each index is a rank and the two change together.
apiVersion: v1
kind: Service
metadata:
  name: indexed
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: indexed}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  backoffLimit: 100
  template:
    metadata:
      labels: {app: indexed}
    spec:
      subdomain: indexed
      restartPolicy: OnFailure
      containers:
        - name: trainer
          image: example.com/your-trainer
          command:
            - torchrun
            - --nnodes=2:8
            - --max-restarts=100
            - --rdzv-backend=c10d
            - --rdzv-endpoint=indexed-0.indexed
            - train.py
          env:
            - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: gpuhpa.dev/v1alpha1
kind: JobScaler
metadata:
  name: indexed
spec:
  jobRef: {apiVersion: batch/v1, kind: Job, name: indexed}
  minReplicas: 2
  maxReplicas: 8
  target: 70
