"""General-purpose data structures for kernels, independent of points and clusters."""
