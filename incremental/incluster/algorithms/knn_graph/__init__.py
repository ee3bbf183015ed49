"""The nearest neighbors and the core distance of each site, in bulk and under insertion and removal."""
