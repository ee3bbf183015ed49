"""A bucketed k-d tree that stays balanced under any order of insertions and removals.

A subtree that has become unbalanced or sparse is rebuilt, as in a scapegoat tree, so an update costs O(log² n)
amortized. Searches rely only on the bounding boxes; the split planes only route insertions.
"""
