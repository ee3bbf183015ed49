"""Bulk construction of a dendrogram, for every linkage but single. The entry point is `build.compute_merges`."""
