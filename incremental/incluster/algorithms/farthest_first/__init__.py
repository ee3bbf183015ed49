"""Gonzalez's farthest-first order, and Dasgupta's hierarchy on top of it.

A *head* is a site that has been selected as a center. A site's *radius* is its distance to the nearest earlier head.
Radii are nonincreasing along the order, and ties are broken by rank, so the radii alone determine the order: no site
is renumbered when the order changes.
"""
