"""Real pods on a real kubelet, in namespaces of their own."""
