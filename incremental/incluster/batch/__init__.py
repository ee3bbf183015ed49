"""Functions that cluster a fixed data set in one call, for callers that need no engine."""
