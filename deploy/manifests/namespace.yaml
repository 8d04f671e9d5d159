# Generated from deploy/helm/gpuhpa by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuhpa
  labels:
    # The exporter mounts the kubelet's socket from the host, which only this level allows.
    pod-security.kubernetes.io/enforce: privileged
