"""The clustering algorithms. They work on the store's sites, and never import a view."""
