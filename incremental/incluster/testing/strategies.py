"""Hypothesis strategies for points and keys."""

from collections.abc import Iterable
from typing import Any

from hypothesis import strategies as st


def grid_points(dimension: int = 2, side: int = 6) -> st.SearchStrategy[list[float]]:
    """Draw points with `dimension` integer coordinates below `side`, among which ties and duplicates are common."""
    return st.lists(st.integers(0, side - 1).map(float), min_size=dimension, max_size=dimension)


def real_points(dimension: int = 2, low: float = 0, high: float = 6) -> st.SearchStrategy[list[float]]:
    """Draw points with `dimension` coordinates from `low` to `high`, including some that float32 would round."""
    return st.lists(st.floats(low, high), min_size=dimension, max_size=dimension)


def rows_of(data: Iterable[Any]) -> st.SearchStrategy[Any]:
    """Draw points from the rows of `data`."""
    rows = list(data)
    return st.integers(0, len(rows) - 1).map(rows.__getitem__)


def point_keys() -> st.SearchStrategy[int | str]:
    """Draw from a small set of int and str keys, so that keys repeat."""
    return st.integers(-2, 30) | st.sampled_from(["a", "b", "c", "1", "", 2**64])
