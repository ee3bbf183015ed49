"""The size, centroid, representative and time span of each cluster, updated from the changes since the last read.

All sums are exact, so a summary depends only on the cluster's members, and not on the writes that led to them.
"""
