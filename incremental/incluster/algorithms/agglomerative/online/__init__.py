"""Incremental linkage, for every method but single: replay the old merge sequence, and search only where it changes."""
