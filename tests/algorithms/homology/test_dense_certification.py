"""The vectorized certification must leave exactly the cells that the exact search finds alone."""

import numpy as np
import pytest

from incluster import Engine
from incluster.algorithms.homology import filtered_complex

RNG = np.random.default_rng(0)
LATTICE = RNG.integers(7, size=(250, 3)).astype(float)
INPUTS = {
    "3-d": (RNG.normal(size=(400, 3)), 1.2),
    "6-d": (RNG.normal(size=(150, 6)), 2.8),
    "ties": (LATTICE, 2.9),
    "ties in float32": (LATTICE + 1e-9 * RNG.normal(size=LATTICE.shape), 2.9),
    "some ties in float32": (LATTICE + 3e-7 * RNG.normal(size=LATTICE.shape), 2.9),
}


def build_tables(points, eps, max_dim):
    engine = Engine(eps)
    engine.insert_many(points)
    view = engine.persistence(max_dim)
    view.diagram(max_dim)
    return view._get_complex().tables


def list_cells(tables):
    return sorted(tables.cells.simplex[tables.cells.dimension > 0].tolist())


@pytest.mark.parametrize("max_dim", [1, 2, 3])
@pytest.mark.parametrize("name", INPUTS)
def test_certification_omits_no_cell(name, max_dim, monkeypatch):
    actual = build_tables(*INPUTS[name], max_dim)
    monkeypatch.setattr(filtered_complex, "certify_stale_blocks", lambda *_: 0)
    expected = build_tables(*INPUTS[name], max_dim)
    assert list_cells(actual) == list_cells(expected)
    assert np.array_equal(actual.certificates.apparent_cofacet_edges, expected.certificates.apparent_cofacet_edges)


def test_h2_searches_few_blocks_without_cells(monkeypatch):
    update_stale_blocks, stale_counts = filtered_complex.update_stale_blocks, []

    def count_stale_blocks(skeleton, search, certificates, *arguments):
        stale_counts.append(certificates.stale_edges.size.item())
        return update_stale_blocks(skeleton, search, certificates, *arguments)

    monkeypatch.setattr(filtered_complex, "update_stale_blocks", count_stale_blocks)
    tables = build_tables(*INPUTS["3-d"], 2)
    block_count = len({simplex[0] for simplex in list_cells(tables)})
    assert block_count <= stale_counts[0] < 1.3 * block_count
