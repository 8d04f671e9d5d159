"""`gpuhpa controller`: everything that talks to Kubernetes."""
