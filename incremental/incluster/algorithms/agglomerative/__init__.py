"""Agglomerative clustering: repeatedly merge the two closest clusters until one remains."""
