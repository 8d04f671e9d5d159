"""What dcgm-exporter's series mean, whether they come from its page or through Prometheus."""
