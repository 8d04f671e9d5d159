# One job's checkpoints outlast the HPA's default downscale window. The other gains little from
# more workers, yet its GPUs read as busy at any size.
name: Checkpoints and poor scaling
duration: 6h
cluster: {nodes: 8, gpusPerNode: 8}
jobs:
  - name: long-checkpoints
    minWorkers: 2
    maxWorkers: 48
    fixedWorkers: 32
    gpuHours: 220
    checkpointTakes: 7m
  - name: poor-scaling
    minWorkers: 2
    maxWorkers: 48
    fixedWorkers: 32
    gpuHours: 110
    serialFraction: 0.05
