"""Single linkage, from the minimum spanning tree of the sites.

The edge order (see `edges`) is strict, so the tree is unique, and its edges in that order are the merges. In this
package, "lighter" and "heavier" always refer to that order. With core distances, the same code gives the tree of
HDBSCAN (see `levels`).
"""
