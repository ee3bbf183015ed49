"""The flat clusters below `eps` under single and complete linkage, maintained from the ε-graph alone."""
