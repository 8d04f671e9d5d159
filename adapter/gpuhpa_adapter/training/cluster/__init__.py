"""Turns Kubernetes objects into what the planner sees. No I/O."""
