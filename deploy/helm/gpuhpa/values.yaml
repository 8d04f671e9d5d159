# docs/values.md describes every key.

image:
  repository: gpuhpa
  tag: ""  # Empty: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# A cluster has one owner for each API. With both off, only the exporter is installed.
apis:
  custom: true
  external: false

# Where readings come from: exporters, or prometheus (dcgm-exporter's series; no DaemonSet).
source: exporters

prometheus:
  url: ""
  filter: ""  # As in cluster="a", where one store holds several clusters.
  headers: {}
  username: ""
  # Each of these names a key of a Secret, as in {secret: prometheus-login, key: token}.
  token: {}
  password: {}
  ca: {}

adapter:
  replicas: 2
  # Private GKE clusters let the control plane reach pods only on 443 and 10250.
  port: 10250
  metricsPort: 9410
  hostNetwork: false
  warmUp: ""  # Empty: 2m.
  maxAge: ""  # Empty: 10s for exporters.
  # More kinds that own GPU pods, as in {group: example.com, resources: [trainers]}.
  extraOwners: []
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

exporter:
  backend: nvml  # Or dcgm, which reads the node's dcgm-exporter at dcgmUrl.
  dcgmUrl: ""
  # Split a shared GPU's load by process. Adds host PIDs and the right to watch pods.
  sharedGpus: false
  # Read MIG instances through NVML. Adds CAP_SYS_ADMIN.
  mig: false
  # Resolve DRA claims. Adds the right to watch ResourceSlices.
  # auto: on if the cluster has the DeviceClass gpu.nvidia.com.
  dra: auto
  # auto: nvidia if the cluster has that RuntimeClass, else the node's default runtime.
  runtimeClassName: auto
  # A folder on the node that holds libnvidia-ml.so.1, where no runtime injects the driver.
  driverLibraryDir: ""
  privileged: false
  kubeletRootDir: /var/lib/kubelet
  resources:
    requests: {cpu: 20m, memory: 100Mi}
    limits: {memory: 256Mi}
  # With both empty, it runs on the nodes that any common label marks as having an NVIDIA GPU.
  nodeSelector: {}
  affinity: {}
  tolerations:
    - operator: Exists
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Runs JobScalers, for training jobs. See docs/training.md.
controller:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

certificates:
  # managed (the adapter issues and renews them), cert-manager, or secrets (your own).
  source: managed
  managed:
    lifetime: 90d
    caLifetime: 730d
    caPublishDelay: 10m
  certManager:
    issuerRef: {}  # Empty: a self-signed CA for gpuhpa alone.
  secrets:
    serving: ""
    client: ""
    exporter: ""
    caBundle: ""

networkPolicy:
  enabled: false
  # Who may reach the adapter's API. Empty: any address, since kube-apiserver is rarely a pod.
  apiFrom: []
  # Who may scrape /metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

serviceMonitors:
  enabled: false
  interval: 15s
  labels: {}

alerts:
  enabled: false
  labels: {}

dashboards:
  enabled: false
  namespace: ""  # Empty: the release's.
  labels:
    grafana_dashboard: "1"
  annotations: {}
