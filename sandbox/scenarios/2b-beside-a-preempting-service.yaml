# Sized so that the fixed arm allocates what the published one did: 45% of the cluster off-peak
# and 62% on average. Fixed jobs must leave room for the service's peak.
name: Beside a service, with preemption
duration: 4h
cluster: {nodes: 51, gpusPerNode: 8}
jobs:
  - name: job
    count: 6
    arriveEvery: 2m
    minWorkers: 2
    maxWorkers: 60
    fixedWorkers: 20
    gpuHours: 200
service:
  preempts: true
  maxReplicas: 300
  demand:
    - {at: 0s, gpus: 160}
    - {at: 30m, gpus: 120}
    - {at: 45m, gpus: 80}
    - {at: 1h, gpus: 40}
    - {at: 3h, gpus: 80}
    - {at: 3h15m, gpus: 120}
    - {at: 3h30m, gpus: 160}
