"""Why an HPA or a JobScaler does what it does."""
