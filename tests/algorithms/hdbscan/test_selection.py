"""Repairs of the selection and the labels, on inputs with many tied levels."""

import numpy as np
import pytest
from scipy import sparse

from incluster import Engine, reference
from incluster.algorithms.hdbscan import selection
from tests.algorithms.dbscan.test_dbscan import count_calls

VIEW_ARGUMENTS = [
    ((2, 1), {}),
    ((3, 2), {}),
    ((2, 1), {"cluster_selection_epsilon": 3}),
    ((2, 2), {"cluster_selection_epsilon": 3, "cluster_selection_method": "leaf"}),
    ((2, 1), {"cluster_selection_method": "leaf"}),
    ((4, 3), {}),
    ((6, 1), {"allow_single_cluster": True}),
]


def draw_line(rng):
    return np.cumsum(rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 6, 12], 70)), {}


def draw_grid(rng):
    return rng.integers(13, size=(70, 2)), {}


def draw_disconnected_graph(rng):
    graph = sparse.triu(sparse.random_array((70, 70), density=0.04, rng=rng), 1).tocsr()
    graph.data = np.floor(graph.data * 6)
    return np.arange(70), {"metric": "precomputed", "metric_params": {"distances": graph}}


def renumber_labels(labels):
    numbers = {-1: 0}
    return [numbers.setdefault(label, len(numbers)) for label in labels.tolist()]


@pytest.mark.parametrize("draw_input", [draw_line, draw_grid, draw_disconnected_graph])
@pytest.mark.parametrize(("arguments", "options"), VIEW_ARGUMENTS)
def test_repaired_labels_equal_rebuilt_labels(draw_input, arguments, options):
    rng = np.random.default_rng(0)
    points, metric_options = draw_input(rng)
    engine = Engine(**metric_options)
    engine.insert_many(points[10:], range(10, 70))
    view = engine.hdbscan(*arguments, **options)
    state = view._selection
    for step, key in enumerate(rng.integers(70, size=150).tolist()):
        engine.remove(key) if key in engine else engine.insert(points[key], key)
        rebuilt = selection.ClusterSelection(engine.store, state.reachability, state.options)
        rebuilt.synchronize_state()
        expected = rebuilt.selection.labels.label[engine.store.list_point_sites()]
        assert renumber_labels(view.labels()) == renumber_labels(expected)
        if step % 30 == 0:
            expected = reference.hdbscan(engine.points(), *arguments, **options, **metric_options).labels
            assert renumber_labels(view.labels()) == renumber_labels(expected)
    assert state.repair_count >= 120


@pytest.mark.parametrize("options", [{}, {"cluster_selection_method": "leaf"}, {"cluster_selection_epsilon": 100}])
def test_nested_clusters_equal_reference_for_each_shape_of_the_merge_tree(options):
    """Each group splits into two pairs, and is more stable than those only with its three outer points."""
    rng = np.random.default_rng(0)
    gaps = np.array([12, 1, 2, 1, 3, 4, 5]) * rng.uniform(0.95, 1.05, size=(25, 7))
    points = np.cumsum(gaps)
    expected = renumber_labels(reference.hdbscan(points, 2, 1, **options).labels)
    for seed in range(20):
        engine = Engine(seed=seed)
        engine.insert_many(points)
        assert renumber_labels(engine.hdbscan(2, 1, **options).labels()) == expected


def test_root_selection_changes_all_labels():
    engine = Engine()
    engine.insert_many([*range(40), *range(42, 82)])
    view = engine.hdbscan(5, 1, allow_single_cluster=True)
    assert view.labels().tolist() == [0] * 40 + [1] * 40
    engine.insert(40.5, "bridge")
    assert list(view.sizes().values()) == [81]
    engine.remove("bridge")
    assert renumber_labels(view.labels()) == [1] * 40 + [2] * 40
    assert view._selection.rebuild_count == 1


def test_zero_stabilities_need_no_exact_comparison(monkeypatch):
    """All levels below 1e-280 have the same λ."""
    calls = count_calls(monkeypatch, selection, "is_excess_of_mass_winner")
    engine = Engine(metric="manhattan")
    engine.insert_many(np.random.default_rng(0).random((60, 2)) * 1e-290)
    assert engine.hdbscan(2).count == 2
    assert not calls
    engine.verify()


@pytest.mark.parametrize(("allows_single_cluster", "cluster_count", "call_count"), [(False, 20, 0), (True, 1, 1)])
def test_tie_at_the_root_is_decided_only_if_it_is_eligible(
    allows_single_cluster, cluster_count, call_count, monkeypatch
):
    calls = count_calls(monkeypatch, selection, "is_excess_of_mass_winner")
    engine = Engine()
    engine.insert_many(np.cumsum([2, 1] * 20))
    assert engine.hdbscan(2, 1, allow_single_cluster=allows_single_cluster).count == cluster_count
    assert len(calls) == call_count
    engine.verify()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**300])
@pytest.mark.parametrize(("gaps", "cluster_count"), [((3, 4, 6), 2), ((8, 15, 120), 3)])
def test_near_tie_is_decided_exactly_with_extreme_levels_and_weights(gaps, cluster_count, scale):
    a, b, c = gaps
    engine = Engine(metric="manhattan")
    engine.insert_many(np.cumsum([0, a, b, a, c, a]) * scale, weights=[10**9 - 1] * 6)
    assert engine.hdbscan(10**9, 1).count == cluster_count
    engine.verify()


def test_copies_are_relabeled_when_only_their_core_distance_changes():
    engine = Engine()
    engine.insert_many([3, 8, 3, 9, 11, 8, 5, 9, 9, 1, 0])
    view = engine.hdbscan(2, 5, cluster_selection_method="leaf")
    engine.insert(5)
    assert sorted(view.sizes().values()) == [2, 5]
    engine.verify()
