"""Stable cluster ids and events for any flat clustering.

At each commit, a partitioner moves sites between arbitrarily numbered groups. The overlap between the old and the new
groups then determines which group inherits which id, and which events are published.
"""
