"""DBSCAN: the connected components of the core sites, and the nearest core site of each border site."""
