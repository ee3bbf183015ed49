"""Incremental k-means: Lloyd's algorithm with Hamerly's bounds, and Elkan's in high dimensions.

A site's *slack* is its distance to the nearest other center minus that to its own. The *cumulative drift* is an upper
bound on how much the centers' shifts have reduced any slack. A site's bound *expires* at the cumulative drift where its
slack could reach zero. An update shifts a center slightly, so only the few sites whose bound has expired are
reassigned.
"""
