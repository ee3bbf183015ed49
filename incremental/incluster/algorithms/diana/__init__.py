"""Divisive analysis (DIANA): a top-down dendrogram, whose clusters are split lazily as reads require."""
