apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: "@PKI@/ca.crt"
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Without this the kubelet writes machine-wide kernel settings.
protectKernelDefaults: true
# Neither may be raised without CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: 20000
resolvConf: /run/config/resolv.conf
volumePluginDir: /var/lib/volume-plugins
# However full the machine's disk is, no image is removed and no pod is evicted.
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 50Mi
nodeStatusUpdateFrequency: 2s
