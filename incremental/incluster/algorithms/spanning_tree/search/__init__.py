"""Searches for the pairs of sites that can be tree edges, without a spatial index."""
