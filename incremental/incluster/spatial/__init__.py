"""Spatial indexes over the live sites. An index only returns candidates, which exact distances then filter.

An index is derived data. The store builds it on first use, and discards it if an update was interrupted.
"""
