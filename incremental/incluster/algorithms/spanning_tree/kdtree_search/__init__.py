"""The edge search for low dimensions, on a k-d tree.

Builds use `candidate_lists`, insertions use `relative_neighbors`, and removals and ties use `min_outgoing_edge`.
They estimate reduced distances, and `add_error_margin` covers the rounding of those estimates.
"""
