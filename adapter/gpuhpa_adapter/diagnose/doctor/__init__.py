"""Checks of an install."""
