apiVersion: v1
kind: Service
metadata:
  name: stateful
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: stateful}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stateful
spec:
  replicas: 2
  serviceName: stateful
  # Otherwise the workers of one resize join one by one, at a restart each.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: stateful}
  template:
    metadata:
      labels: {app: stateful}
    spec:
      containers:
        - name: trainer
          image: example.com/your-trainer
          command:
            - torchrun
            - --nnodes=2:8
            - --max-restarts=100
            - --rdzv-backend=c10d
            - --rdzv-endpoint=stateful-0.stateful
            - train.py
          env:
            - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: gpuhpa.dev/v1alpha1
kind: JobScaler
metadata:
  name: stateful
spec:
  jobRef: {apiVersion: apps/v1, kind: StatefulSet, name: stateful}
  minReplicas: 2
  maxReplicas: 8
  target: 70
