"""Reading the YAML and JSON files that users write."""
