import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from incluster import Born, Died, Engine, LimitError, Merged, Split
from incluster.cluster_tracking.event_log import MIN_RETAINED_EVENTS
from incluster.testing.cluster_id_checker import ClusterIdChecker


def create_components(points, eps=1.5, **options):
    """Return an engine whose keys are its 1-d points, and its components view."""
    engine = Engine(eps, **options)
    engine.insert_many(points, points)
    return engine, engine.components()


def group_keys_by_label(keys, labels):
    return {frozenset(np.array(keys)[labels == label].tolist()) for label in set(labels)}


def test_sliding_window_matches_scipy_and_networkx():
    engine = Engine(0.05, window=500)
    components = engine.components()
    for step, point in enumerate(np.random.default_rng(0).random((2000, 2))):
        engine.insert(point)
        if step % 250 == 249:
            keys = engine.keys()
            actual = group_keys_by_label(keys, components.labels())
            assert actual == group_keys_by_label(keys, fcluster(linkage(engine.points()), 0.05, "distance"))
            assert actual == group_keys_by_label(keys, connected_components(engine.adjacency())[1])
            assert actual == set(map(frozenset, nx.connected_components(engine.graph)))


@pytest.mark.parametrize("batch_size", [1, 7, 90])
@pytest.mark.parametrize(("linkage", "eps"), [("single", 1.1), ("complete", 2.3)])
def test_ids_and_events_under_frequent_merges_and_splits(linkage, eps, batch_size):
    rng = np.random.default_rng(batch_size)
    engine = Engine(eps)
    checker = ClusterIdChecker(engine, engine.components(linkage))
    checker.add_subscriber(min_size=4, exit_size=2)
    for _ in range(60 + 240 // batch_size):
        with engine.transaction():
            for key in rng.integers(220, size=batch_size).tolist():
                if key in engine and rng.random() < 0.5:
                    engine.remove(key)
                else:
                    engine.upsert(rng.integers(13, size=2), key)
        checker.check_commit(engine)
    engine.verify()


def test_eps_is_strict():
    assert create_components([0, 1], eps=1)[1].count == 2


def test_large_coordinates_keep_precision():
    assert create_components([10**9 + x for x in (0, 3, 6, 9)], eps=1)[1].count == 4


def test_cut_vertex_merges_on_insert_and_splits_on_removal():
    engine, components = create_components([0, 2])
    assert components.probe(1) == {0, 1}
    engine.remove(engine.insert(1))
    assert components.events() == [Merged(1, 0, (0, 1)), Split(2, 0, (0, 2))]
    assert components.events(after=1) == components.events()[1:]


def test_unaffected_cluster_keeps_id():
    engine, components = create_components([0, 1, 2, 10, 11])
    engine.remove(1)
    assert [components.members(cluster_id) for cluster_id in components.sizes()] == [{0}, {10, 11}, {2}]


def test_larger_cluster_keeps_id_in_merge():
    engine, components = create_components([0, *range(2, 52)])
    engine.insert(1)
    assert components.sizes() == {1: 52}


def test_reused_site_index_has_no_stale_edge():
    engine, components = create_components([0, 1], eps=2)
    engine.remove(1)
    engine.insert(9)
    assert (engine.edge_count, components.events()) == (0, [Born(1, 1)])


def test_upsert_keeps_cluster_id_but_new_key_does_not():
    engine, components = create_components([0], window=1)
    engine.upsert(50, 0)
    assert components.events() == []
    engine.insert(50)
    assert components.events() == [Born(1, 1), Died(2, 0)]
    with pytest.raises(KeyError):
        components.members(0)


def test_clusters_below_min_size_count_as_absent():
    (engine, components), received_events = create_components([0, 2]), []
    components.subscribe(received_events.append, min_size=3)
    engine.remove(engine.insert(1))
    assert received_events == [Born(1, 0), Died(2, 0)]


def test_reading_discarded_events_raises_limit_error():
    engine, components = create_components([], window=1)
    for step in range(MIN_RETAINED_EVENTS):
        engine.insert(2 * step)
    assert MIN_RETAINED_EVENTS <= len(components.events()) < 1.2 * MIN_RETAINED_EVENTS
    with pytest.raises(LimitError, match="no longer kept"):
        components.events(after=0)


def test_removal_does_not_traverse_giant_component():
    engine = Engine(0.0125)
    engine.insert_many(np.random.default_rng(0).random((20_000, 2)))
    components = engine.components()
    for key in range(500):
        engine.remove(key)
        assert components.state.partition.moved_sites.size.item() < 50
    assert components.state.workspace.visit_count.item() < 500 * 50
    engine.verify()


def test_split_traverses_only_smaller_component():
    engine, components = create_components(list(range(5000)))
    engine.remove(30)
    assert components.sizes() == {0: 4969, 1: 30}
    assert components.state.workspace.visit_count.item() < 70


def test_removals_from_a_hot_spot_scan_few_lists():
    engine = Engine(1)
    engine.insert_many(np.random.default_rng(0).random((1000, 2)) * 1.2)
    state = engine.components().state
    engine.remove_many(range(20))
    assert state.partition.moved_sites.size.item() == 20
    assert 0 < state.workspace.scanned_edge_count.item() < 20 * 5 * 1000
    engine.verify()


def test_bulk_removal_cost_is_bounded_by_rebuild():
    engine, components = create_components(list(range(4096)))
    engine.remove_many(sorted(range(0, 4096, 4), key=lambda key: -(key & -key)))
    assert components.state.workspace.visit_count.item() <= 2 * 4096
    assert components.count == 1024
    engine.verify()


@pytest.mark.parametrize(("window", "eps"), [(300, 0.1), (300, 0.5), (2500, 0.04)])
def test_complete_linkage_in_sliding_window_matches_scipy(window, eps):
    engine = Engine(eps, window=window)
    components = engine.components("complete")
    for step, point in enumerate(np.random.default_rng(0).random((3 * window, 2)), 1):
        engine.insert(point)
        if step % window == 0:
            expected = fcluster(linkage(engine.points(), "complete"), eps, "distance")
            keys = engine.keys()
            assert group_keys_by_label(keys, components.labels()) == group_keys_by_label(keys, expected)
    engine.verify()


def test_complete_linkage_requires_edge_between_all_members():
    engine, _ = create_components([0, 2, 5], eps=4)
    assert group_keys_by_label(engine.keys(), engine.components("complete").labels()) == {
        frozenset([0, 2]),
        frozenset([5]),
    }


def test_complete_linkage_is_independent_of_insertion_order():
    partitions = set()
    for points in itertools.permutations([0, 2, 4, 7]):
        engine = Engine(3.5)
        components = engine.components("complete")
        for point in points:
            engine.insert(point, point)
        partitions.add(frozenset(group_keys_by_label(engine.keys(), components.labels())))
    assert len(partitions) == 1


def test_complete_linkage_is_repaired_locally():
    points = np.random.default_rng(0).random((20_500, 2))
    engine = Engine(0.0125, window=20_000)
    engine.insert_many(points[:20_000])
    components = engine.components("complete")
    initial_visit_count = components.state.workspace.visit_count.item()
    for point in points[20_000:]:
        engine.insert(point)
    assert 0 < components.state.workspace.visit_count.item() - initial_visit_count < 500 * 150


@pytest.mark.parametrize("method", ["single", "complete"])
def test_next_merges_match_scipy_rows_above_eps(method):
    engine = Engine(0.1, window=120)
    components = engine.components(method)
    assert components.next_merges(3) == []
    for step, point in enumerate(np.random.default_rng(0).random((300, 2))):
        engine.insert(point)
        merges = components.next_merges(5)
        if step % 50 == 49:
            z, keys = linkage(engine.points(), method), engine.keys()
            assert [height for height, _, _ in merges] == pytest.approx(z[z[:, 2] >= 0.1, 2][:5])
            cophenetic = squareform(cophenet(z))
            assert all(cophenetic[keys.index(a), keys.index(b)] == pytest.approx(height) for height, a, b in merges)
    assert len(components.next_merges(1000)) == components.count - 1
    (tree,) = engine._session.deferred_listeners.values()
    assert tree.repair_count > 200


def test_next_merges_return_closest_pair_and_include_eps():
    engine = Engine(2)
    engine.insert_many([0, 1, 3, 3, 9], ["a", "b", "d", "c", "e"])
    assert engine.components().next_merges(5) == [(2, "b", "c"), (6, "c", "e")]


@pytest.mark.parametrize("window", [None, 700])
def test_complete_linkage_bounds_visits_under_increasing_spacing(window):
    engine = Engine(3.5, window=window)
    components = engine.components("complete")
    for step in range(2000):
        initial_visit_count = components.state.workspace.visit_count.item()
        engine.insert(step + 1e-5 * step**2)
        assert window or components.state.workspace.visit_count.item() - initial_visit_count < 500
        if step % 97 == 96:
            expected = fcluster(linkage(engine.points(), "complete"), 3.5, "distance")
            keys = engine.keys()
            assert group_keys_by_label(keys, components.labels()) == group_keys_by_label(keys, expected)


@pytest.mark.parametrize("method", ["single", "complete"])
def test_probe_predicts_insert(method):
    engine = Engine(2.3)
    components = engine.components(method)
    for point in np.random.default_rng(0).integers(16, size=(250, 2)):
        labels_before = dict(zip(engine.keys(), components.labels().tolist(), strict=True))
        predicted_ids = components.probe(point)
        assert engine.keys() == list(labels_before)
        key = engine.insert(point)
        assert predicted_ids == {labels_before[other] for other in components.members(components.label(key)) - {key}}
    engine.verify()
