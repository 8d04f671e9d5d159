"""The explain, doctor and top commands, and their model of the HPA."""
