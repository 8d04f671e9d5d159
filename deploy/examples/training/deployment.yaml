# Workers that fill spare GPUs and give them back. The label stands in for a JobScaler.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollouts
  labels:
    gpuhpa.dev/autoscale: "true"
  annotations:
    gpuhpa.dev/min-replicas: "2"
    gpuhpa.dev/max-replicas: "8"
spec:
  replicas: 2
  selector:
    matchLabels: {app: rollouts}
  template:
    metadata:
      labels: {app: rollouts}
    spec:
      containers:
        - name: actor
          image: example.com/your-actor
          resources:
            limits: {nvidia.com/gpu: 1}
