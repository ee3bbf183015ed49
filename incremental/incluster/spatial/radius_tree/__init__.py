"""A shallow bounding-box tree in which each site has a radius, and each box stores the largest radius inside it.

A repair makes hundreds of small queries, so the layout favors those: a node holds 32 sites or 32 boxes, axis by
axis, and one vectorized pass selects the ones that a query must visit.
"""
