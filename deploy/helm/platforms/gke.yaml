# GKE Standard with Google's driver installer and device plugin.
exporter:
  # No runtime injects the driver there, and only a privileged pod sees GPUs it did not request.
  runtimeClassName: ""
  driverLibraryDir: /home/kubernetes/bin/nvidia/lib64
  privileged: true
