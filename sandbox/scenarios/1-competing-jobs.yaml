# As published: 20 jobs of 2 to 60 workers, and room for six fixed ones, which fill 88% of the
# cluster. All have arrived before the first can finish.
name: Competing jobs
duration: 3h
cluster: {nodes: 51, gpusPerNode: 8}
jobs:
  - name: job
    count: 20
    arriveEvery: 2m
    minWorkers: 2
    maxWorkers: 60
    gpuHours: 60
