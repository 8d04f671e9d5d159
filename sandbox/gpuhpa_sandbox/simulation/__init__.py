"""What stands in for kubelets and GPUs."""
