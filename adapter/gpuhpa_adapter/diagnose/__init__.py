"""The HPA's arithmetic, and the checks behind explain, doctor and top."""
