"""What the exporter and the adapter share. Not a public API."""
