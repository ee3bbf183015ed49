"""A point's *index* is its position in `engine.keys()`."""

import numpy as np

from incluster.runtime.arrays import Int32Array, create_int32_array
from incluster.store.store import Store


def map_sites_to_points(store: Store) -> Int32Array:
    """Return, for each live site, the index of its last point."""
    point_of_site = create_int32_array(store.site_capacity)
    point_of_site[store.list_point_sites()] = np.arange(len(store))
    return point_of_site
