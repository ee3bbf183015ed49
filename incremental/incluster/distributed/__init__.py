"""Clustering of a Dask array, whose blocks of rows are the *shards*. Each task processes one or two shards."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError(f"incluster.distributed needs the extra: pip install 'incluster[dask]' ({error})") from error

from incluster.distributed.connected_components import components
from incluster.distributed.k_center import farthest_first
from incluster.distributed.spanning_tree import single_linkage

__all__ = ["components", "farthest_first", "single_linkage"]
