"""What stands in for the operators of training jobs."""
