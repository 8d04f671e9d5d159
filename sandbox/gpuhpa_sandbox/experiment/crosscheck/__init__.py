"""Holds the virtual cluster against the sandbox's real scheduler, HPA, adapter and controller."""
