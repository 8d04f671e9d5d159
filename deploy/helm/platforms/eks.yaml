# EKS with an overlay network, such as Calico or Cilium, where the control plane cannot reach pods.
adapter:
  hostNetwork: true
  # The nodes' security group must admit the cluster's on this port.
  port: 10269
exporter:
  # The accelerated AMIs make NVIDIA's runtime the default.
  runtimeClassName: ""
