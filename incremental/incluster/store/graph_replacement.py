"""Gives a store the ε-graph of another `eps`. The old graph is not modified, so a rollback only reinstates it."""

import numpy as np

from incluster.store import queries
from incluster.store.edge_search import EdgeList, EpsGraphConfig
from incluster.store.eps_graph import create_edgeless_arrays
from incluster.store.store import Store

_EDGES_PER_CHUNK = 1 << 18


def replace_graph(store: Store, config: EpsGraphConfig | None) -> None:
    """Connect the live sites under `config`. Distances are computed only if `eps` grows or the edges were dropped."""
    old_config = store.graph_config
    if config is None:
        store.set_graph(None, create_edgeless_arrays(store.arrays))
    elif old_config is not None and config.eps == old_config.eps:
        store.set_graph(config, store.arrays)
    elif old_config is None or config.eps > old_config.eps or store.has_dropped_edges:
        store.set_graph(config, create_edgeless_arrays(store.arrays))
        store.connect_new_sites(store.list_live_sites())
    else:
        edges = _list_edges_below(store, config.eps)
        store.set_graph(config, create_edgeless_arrays(store.arrays))
        store.add_edges(edges)


def _list_edges_below(store: Store, eps: float) -> list[EdgeList]:
    """Return each edge shorter than `eps` once. Chunks bound the size of the temporary arrays."""
    chunks = []
    for sites in np.array_split(store.list_live_sites(), store.site_edge_count // _EDGES_PER_CHUNK + 1):
        pairs, lengths = queries.list_site_edges(store, sites)
        is_retained = (lengths < eps) & (pairs[:, 0] < pairs[:, 1])
        chunks.append(EdgeList(pairs[is_retained], lengths[is_retained]))
    return chunks
