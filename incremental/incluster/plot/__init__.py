"""Matplotlib plots of the views. Each function draws on `ax`, or on a new figure, and returns the Axes."""

from incluster.plot.hierarchy import dendrogram
from incluster.plot.icicles import condensed_tree
from incluster.plot.persistence import barcode, diagram
from incluster.plot.points import clusters, heads, loop

__all__ = ["barcode", "clusters", "condensed_tree", "dendrogram", "diagram", "heads", "loop"]
