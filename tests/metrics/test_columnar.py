import numpy as np
import pytest

from incluster import Engine
from incluster.metrics import columnar
from incluster.metrics.metric_space import compute_distances

RNG = np.random.default_rng(5)
INPUTS = {
    "one axis": RNG.normal(size=(40, 1)),
    "float64": RNG.normal(size=(40, 9)),
    "float32": RNG.normal(size=(40, 8)).astype(np.float32),
    "small angles": 1 + RNG.normal(size=(40, 6)) * np.logspace(-9, 0, 40)[:, None],
    "counts": RNG.poisson(0.5, (40, 7)) + np.eye(40, 7, dtype=int)[np.arange(40) % 7],
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "cosine", "hamming", "jaccard", "canberra"])
def test_column_distances_equal_formula_bit_for_bit(metric, name):
    engine = Engine(metric=metric)
    engine.insert_many(INPUTS[name])
    if metric != "cosine":
        engine.insert(np.zeros(INPUTS[name].shape[1]))
    space, sites = engine.store.space, engine.store.list_live_sites()
    columns = columnar.create_columns(space, len(sites) + 3)
    actual, expected = np.empty((2, len(sites)))
    columnar.fill_columns(space, sites, columns, 3)
    for site in sites.tolist():
        columnar.compute_column_distances(space, site, sites, columns, 3, actual)
        compute_distances(space, site, sites, expected)
        np.testing.assert_array_equal(actual, expected)
