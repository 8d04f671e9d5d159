# Sizes count groups, here of two pods each. The load is the leaders', so they must have a GPU.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: groups
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
          - name: trainer
            image: example.com/your-trainer
            resources:
              limits: {nvidia.com/gpu: 1}
---
apiVersion: gpuhpa.dev/v1alpha1
kind: JobScaler
metadata:
  name: groups
spec:
  jobRef: {apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, name: groups}
  minReplicas: 2
  maxReplicas: 8
  target: 70
