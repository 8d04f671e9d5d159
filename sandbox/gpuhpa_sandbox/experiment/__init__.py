"""Replays autoscaling experiments on simulated GPUs, and reports on them."""
