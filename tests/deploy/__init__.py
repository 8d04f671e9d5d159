"""The chart, its generated files and its alerts, with no cluster."""
