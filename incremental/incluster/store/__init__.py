"""The graph store: the only writer of points, sites and edges.

A *row* is one point with its key. A *site* is a distinct location: equal points share it, and its *multiplicity*
counts them. The vertices of the ε-graph are sites. Removed rows and sites stay in the arrays until the commit, so
that the write can be rolled back and views can read what was removed.
"""
