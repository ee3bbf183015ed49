"""Above `MAX_TREE_DIMENSION`, the k-d tree is used exactly when a few axes dominate the distances."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage

from incluster import Engine
from incluster.algorithms.spanning_tree.kdtree_search.edge_search import KDTreeEdgeSearch
from incluster.algorithms.spanning_tree.search.brute_force import BruteForceEdgeSearch
from incluster.algorithms.spanning_tree.search.matrix_products import MatrixProductEdgeSearch
from incluster.algorithms.spanning_tree.search_factory import create_edge_search


def create_timestamped_rows(count, dimension, time_span):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(count, dimension))
    rows[:, 7] = 1.7e9 + np.sort(rng.uniform(0, time_span, count)).round()
    return rows


@pytest.mark.parametrize(
    ("metric", "dimension", "time_span", "expected_type"),
    [
        ("euclidean", 32, 3e7, KDTreeEdgeSearch),
        ("euclidean", 32, 600, KDTreeEdgeSearch),
        ("euclidean", 150, 86_400, KDTreeEdgeSearch),
        ("cityblock", 32, 86_400, KDTreeEdgeSearch),
        ("euclidean", 32, 5, MatrixProductEdgeSearch),
        ("cityblock", 32, 5, BruteForceEdgeSearch),
    ],
)
def test_search_fits_the_data_and_window_matches_scipy(metric, dimension, time_span, expected_type):
    rows, engine = create_timestamped_rows(460, dimension, time_span), Engine(metric=metric, window=400)
    engine.insert_many(rows[:400])
    store, tree = engine.store, engine.linkage("single")
    search = create_edge_search(store.space, store.workers)
    search.compute_spanning_tree(store.space, store.list_live_sites(), None)
    assert type(search._search) is expected_type
    for row in rows[400:]:
        tree.heights(top=3)
        engine.insert(row)
    np.testing.assert_allclose(tree.heights()[::-1], linkage(rows[60:], "single", metric)[:, 2], rtol=1e-12)
    engine.verify()
