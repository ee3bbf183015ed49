"""Distances between points, with one implementation for each metric."""
