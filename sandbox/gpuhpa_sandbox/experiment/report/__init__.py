"""The results as CSV and HTML."""
