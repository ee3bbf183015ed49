"""Exact HDBSCAN* under insertion and removal: spanning tree, merge tree, cluster selection and labels."""
