"""Bulk linkage, tested stage by stage."""

import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from incluster import Engine
from incluster.algorithms import dendrogram
from incluster.algorithms.agglomerative import methods
from incluster.algorithms.agglomerative.bulk import build, graph_stage, matrix_stage, nn_chain, row_cache, tree_stage
from incluster.algorithms.agglomerative.bulk.merge_forest import count_roots
from incluster.metrics import distance_tiles
from incluster.reference.agglomerative import find_linkage_difference
from incluster.testing import strategies

ANY_METRIC_METHODS = ["complete", "average", "weighted", "ward.D"]
REDUCIBLE_METHODS = [*ANY_METRIC_METHODS, "ward"]
METHODS = [*REDUCIBLE_METHODS, "centroid", "median"]
STAGES = ["tree", "graph", "matrix", "chain on matrix", "chain on row cache"]
STAGE_METHOD_PAIRS = [
    (stage, method) for stage in STAGES for method in (METHODS if stage in ("tree", "matrix") else REDUCIBLE_METHODS)
]


def create_rng():
    return np.random.default_rng(3)


def generate_distant_groups(count, dimension):
    return create_rng().random((count, dimension)) / 1000 + 1e9 * create_rng().integers(2, size=(count, 1))


INPUTS = {
    "uniform": create_rng().random((120, 2)),
    "grid with duplicates": create_rng().integers(1, 11, (150, 2)).astype(float),
    "evenly spaced": np.arange(1, 101)[:, None] / 10,
    "geometric spacing": 1.3 ** np.arange(80)[:, None],
    "distant groups": generate_distant_groups(90, 3),
    "distant groups, 20-d": generate_distant_groups(90, 20),
    "float64 precision limit": create_rng().integers(20, size=(120, 2)) + 2.0**52,
    "normal, 20-d": create_rng().normal(size=(150, 20)),
    "tiny": create_rng().random((60, 2)) * 1e-140,
    "huge": create_rng().random((60, 2)) * 1e150,
    "heavy tails": create_rng().standard_t(1, (120, 5)),
    "equidistant": np.eye(30) / 3,
    "binary": create_rng().integers(2, size=(100, 13)).astype(float),
    "binary / 3": create_rng().integers(2, size=(100, 12)) / 3,
    "binary / 3, 20-d": create_rng().integers(2, size=(100, 20)) / 3,
    "few ties, 14-d": create_rng().integers(40, size=(100, 14)) / 3,
    "integers too large for float32 products": create_rng().integers(2, size=(100, 13)) * 4099.0,
    "two points": np.array([[1.0], [3.0]]),
}


def build_linkage_matrix(points, method, memory_limit=build.MAX_MATRIX_BYTES, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    store = engine.store
    merges = build.compute_merges(store, methods.parse_method(method), memory_limit)
    return dendrogram.to_linkage_matrix(dendrogram.to_point_merges(store, merges))


def build_with_single_stage(stage, points, method, **options):
    """Return the linkage matrix, and assert that `stage` performed every merge."""
    with pytest.MonkeyPatch.context() as patch:
        merge_counts = count_merges_by_stage(patch)
        if stage == "tree":
            patch.setattr(distance_tiles, "estimate_fill_cost", lambda *_: math.inf)
        else:
            patch.setattr(build, "_merge_by_tree", lambda *_: None)
        if stage == "graph":
            patch.setattr(row_cache, "estimate_chain_work", lambda *_: math.inf)
        elif stage == "matrix":
            patch.setattr(matrix_stage, "_MAX_RECOMPUTES_PER_MERGE", math.inf)
        elif stage.startswith("chain"):
            patch.setattr(matrix_stage, "_run_generic_linkage", lambda *_: None)
            patch.setattr(build, "_merge_by_graphs", lambda *_: None)
        memory_limit = build.MAX_MATRIX_BYTES if stage.endswith("matrix") else 0
        correct_underflow = build.correct_underflow

        def correct_without_counting(*arguments):
            """The correction repeats merges under a scaled Python metric, which the tree stage does not support."""
            first_pass_counts = merge_counts.copy()
            merges = correct_underflow(*arguments)
            merge_counts.subtract(merge_counts - first_pass_counts)
            return merges

        patch.setattr(build, "correct_underflow", correct_without_counting)
        z = build_linkage_matrix(points, method, memory_limit, **options)
    assert set(+merge_counts) <= {stage.split()[0]}
    return z


def count_merges_by_stage(patch):
    """Patch the stages, and return a counter of the merges that each performs."""
    merge_counts = Counter()

    def wrap_stage(stage, run_stage):
        def run_and_count(forest, *arguments):
            initial_count = count_roots(forest)
            result = run_stage(forest, *arguments)
            merge_counts[stage] += initial_count - count_roots(forest)
            return result

        return run_and_count

    entry_points = {
        "tree": (tree_stage, "merge_until_count"),
        "graph": (graph_stage, "merge_min_cost_pairs"),
        "matrix": (matrix_stage, "_run_generic_linkage"),
        "chain": (nn_chain, "run_nn_chain"),
    }
    for stage, (module, name) in entry_points.items():
        patch.setattr(module, name, wrap_stage(stage, getattr(module, name)))
    return merge_counts


def assert_same_tree(z, expected):
    np.testing.assert_array_equal(z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(z[:, 2], expected[:, 2], rtol=1e-9)


@pytest.mark.parametrize(("stage", "method"), STAGE_METHOD_PAIRS)
@pytest.mark.parametrize("name", INPUTS)
def test_each_stage_matches_reference(stage, method, name):
    z = build_with_single_stage(stage, INPUTS[name], method)
    assert find_linkage_difference(z, INPUTS[name], method) is None
    assert method not in REDUCIBLE_METHODS or hierarchy.is_monotonic(z)


@pytest.mark.parametrize(("stage", "method"), STAGE_METHOD_PAIRS)
@given(
    points=st.lists(strategies.grid_points() | strategies.real_points(), min_size=1, max_size=40),
    seed=st.integers(0, 9),
)
@example(points=[[0.0, 0.0], [0.0, 2.2250738585072014e-308]], seed=0)
def test_generated_points_and_seeds_match_reference(stage, method, points, seed):
    z = build_with_single_stage(stage, points, method, seed=seed)
    assert find_linkage_difference(z, points, method, seed=seed) is None


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "cosine", "haversine"])
def test_embedded_metrics_match_reference(stage, method, metric):
    sample = create_rng().uniform(-90, 90, (80, 2)) * [1, 2]
    for points in (sample, INPUTS["grid with duplicates"][:80], 45 + sample * 1e-13):
        z = build_with_single_stage(stage, points, method, metric=metric)
        assert find_linkage_difference(z, points, method, metric) is None


@pytest.mark.parametrize("stage", ["graph", "matrix", "chain on row cache"])
@pytest.mark.parametrize("method", ["complete", "average"])
def test_cosine_distances_from_matrix_products_match_reference(stage, method):
    sample = create_rng().normal(size=(80, 16))
    for points in (sample, 1 + sample * 1e-9, np.append(sample[:40], 3 * sample[:40], axis=0), 1.0 + (sample > 1)):
        z = build_with_single_stage(stage, points, method, metric="cosine")
        assert find_linkage_difference(z, points, method, "cosine") is None


def compute_parity_distance(first, second):
    """Not a metric: it returns 0 and infinity for distinct points, and violates the triangle inequality."""
    return math.inf if first[0] % 2 != second[0] % 2 else (first[1] - second[1]) ** 2


@pytest.mark.parametrize("stage", STAGES[1:])
@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.parametrize(
    "metric", ["hamming", "jaccard", "canberra", "minkowski", "braycurtis", compute_parity_distance]
)
def test_other_metrics_match_reference(stage, method, metric):
    points = create_rng().integers(4, size=(50, 3)) + np.array([0, 0, 1])
    params = {"p": 3} if metric == "minkowski" else {}
    z = build_with_single_stage(stage, points, method, metric=metric, metric_params=params)
    assert find_linkage_difference(z, points, method, metric, params) is None


@pytest.mark.parametrize("method", [method for method in METHODS if method != "ward.D"])
@pytest.mark.parametrize(("dimension", "memory_limit"), [(2, 1e4), (10, 1e6), (80, 1e6), (80, build.MAX_MATRIX_BYTES)])
def test_multiple_tiles_match_scipy(method, dimension, memory_limit):
    points = create_rng().normal(size=(1400, dimension))
    points[:900] /= 10  # Some clusters exceed the tile size while many others remain.
    assert_same_tree(build_linkage_matrix(points, method, memory_limit), hierarchy.linkage(points, method))


def test_ward_d_equals_ward_on_square_roots_of_distances():
    points = create_rng().random((1500, 2))
    expected = hierarchy.linkage(np.sqrt(pdist(points)), "ward")
    expected[:, 2] **= 2
    assert_same_tree(build_linkage_matrix(points, "ward.D", 1e4), expected)


def test_consecutive_stages_match_scipy(monkeypatch):
    merge_counts, points = count_merges_by_stage(monkeypatch), create_rng().normal(size=(3000, 4))
    monkeypatch.setattr(distance_tiles, "estimate_fill_cost", lambda *_: 2e6)
    monkeypatch.setattr(row_cache, "estimate_chain_work", lambda *_: math.inf)
    assert_same_tree(build_linkage_matrix(points, "average", 1e3), hierarchy.linkage(points, "average"))
    assert min(merge_counts[stage] for stage in STAGES[:3]) > 0


@pytest.mark.parametrize("scale", [1, 0.1])
def test_all_stages_break_complete_linkage_ties_identically(scale):
    points = create_rng().integers(12, size=(1500, 3)) * scale
    expected, *others = (build_with_single_stage(stage, points, "complete") for stage in STAGES)
    for z in others:
        np.testing.assert_array_equal(z, expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("side", "dimension"), [(40, 2), (2, 40)])
def test_result_is_independent_of_insertion_order_and_thread_count(method, side, dimension):
    points = np.unique(create_rng().integers(side, size=(1200, dimension)) / 10, axis=0)
    order = create_rng().permutation(len(points))
    z = build_linkage_matrix(points, method, 1e5, threads=1)
    shuffled = build_linkage_matrix(points[order], method, 1e5, threads=3)
    relabeled = np.append(order, np.arange(len(order), 2 * len(order)))[shuffled[:, :2].astype(int)]
    np.testing.assert_array_equal(np.column_stack([np.sort(relabeled), shuffled[:, 2:]]), z)


@pytest.mark.parametrize("method", REDUCIBLE_METHODS)
@pytest.mark.parametrize("memory_limit", [build.MAX_MATRIX_BYTES, 1e6])
def test_work_is_quadratic_when_all_clusters_share_a_nearest_neighbor(monkeypatch, method, memory_limit):
    """The origin, and later its cluster, is the nearest neighbor of every unit vector."""
    merge_counts, points = count_merges_by_stage(monkeypatch), np.eye(1500)[:, 1:]
    tile_sizes, fill_tile = [], distance_tiles._ProductTiles.fill_tile

    def record_tile_size(tiles, rows, columns, out):
        tile_sizes.append(out.size)
        fill_tile(tiles, rows, columns, out)

    monkeypatch.setattr(distance_tiles._ProductTiles, "fill_tile", record_tile_size)
    z = build_linkage_matrix(points, method, memory_limit)
    assert merge_counts["chain"] > 1000
    assert sum(tile_sizes) < 4 * len(points) ** 2
    assert z[:, 3].tolist() == list(range(2, 1501))


def test_chain_on_row_cache_matches_scipy(monkeypatch):
    """The chain follows one graph round and merges out of order. Most rows are evicted before they are used."""
    monkeypatch.setattr(row_cache, "estimate_chain_work", lambda *_: 0)
    merge_counts = count_merges_by_stage(monkeypatch)
    points = create_rng().normal(size=(900, 40)) * create_rng().uniform(1, 2, (900, 1))
    for method in ("complete", "weighted", "ward"):
        assert_same_tree(build_linkage_matrix(points, method, 1e4), hierarchy.linkage(points, method))
    assert min(merge_counts["graph"], merge_counts["chain"]) > 100


def test_python_metric_is_called_once_per_pair():
    calls = Counter()

    def compute_distance(first, second):
        calls[frozenset([first[0], second[0]])] += 1
        return float(first[0] != second[0])

    build_linkage_matrix(np.arange(60), "complete", metric=compute_distance)
    assert len(calls) == 60 * 61 // 2
    assert max(calls.values()) == 1


@pytest.mark.parametrize("method", ["complete", "ward", "centroid"])
def test_low_dimensions_use_only_the_tree_stage(monkeypatch, method):
    merge_counts = count_merges_by_stage(monkeypatch)
    build_linkage_matrix(create_rng().random((20_000, 2)), method)
    assert +merge_counts == {"tree": 19_999}


@pytest.mark.parametrize(("method", "dimension"), [("complete", 2), ("average", 2), ("complete", 40), ("ward", 40)])
def test_memory_excluding_the_matrix_is_linear(method, dimension):
    points = create_rng().random((6000, dimension))
    build_linkage_matrix(points[:600], method, 1e4)  # Compile first, to exclude the compiler's allocations.
    tracemalloc.start()
    build_linkage_matrix(points, method, 4e6, threads=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4e6 + 2500 * len(points)  # The full matrix would take 144 MB.
