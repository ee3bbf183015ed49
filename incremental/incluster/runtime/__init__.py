"""Infrastructure for the algorithms: JIT compilation, array types, thread pools and argument validation."""
