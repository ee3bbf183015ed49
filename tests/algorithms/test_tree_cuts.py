"""Tracked cuts of single linkage, Dasgupta's hierarchy and DIANA."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage

from incluster import Engine, LimitError
from incluster.algorithms.dendrogram import relabel_by_first_appearance
from incluster.algorithms.diana import divisive_tree
from incluster.testing import grid_points, state_machine
from tests.interrupts import interrupt_at_line

FOREST_VIEWS = ["linkage", "dasgupta"]


def compute_letter_distance(first, second):
    """Return distances that include ties, infinities, and zeros between different strings."""
    return len(set(first) ^ set(second)) if len(first) % 2 == len(second) % 2 else math.inf


def create_test_case(points, names, cuts, **options):
    views = [
        lambda engine, name=name, cut=cut: engine.open_view(name).track_clusters(**cut)
        for name, cut in itertools.product(names, cuts)
    ]
    return state_machine(points, views=views, eps=None, **options).TestCase


TestGrid = create_test_case(grid_points(), [*FOREST_VIEWS, "diana"], [{"k": 4}, {"height": 1}])
TestStrings = create_test_case(
    st.text("abcde", max_size=4), FOREST_VIEWS, [{"k": 2}, {"height": 0}], metric=compute_letter_distance
)


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(relabel_by_first_appearance(actual), relabel_by_first_appearance(expected))


def count_relabelings(clustering):
    """Return a list that gets one item for each later commit that relabels all sites."""
    cut, calls = clustering._cut, []
    compute_labels = cut.compute_labels
    cut.compute_labels = lambda sites: calls.append(len(sites)) or compute_labels(sites)
    return calls


def write_random_commit(engine, random, create_points):
    with engine.transaction():
        for operation in random.integers(4, size=random.choice([1, 1, 2, 5])):
            key = int(random.choice(engine.keys()))
            if operation == 0:
                engine.remove(key)
            elif operation == 1:
                engine.upsert(create_points(1)[0], key)
            else:
                engine.insert(create_points(1)[0])


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("name", FOREST_VIEWS)
def test_cuts_that_share_a_state_equal_the_hierarchy(name, has_ties):
    random, engine = np.random.default_rng(0), Engine(window=450)

    def create_points(count):
        return random.integers(26, size=(count, 2)) if has_ties else 26 * random.random((count, 2))

    engine.insert_many(create_points(400))
    hierarchy = engine.open_view(name)
    cuts = [{"k": k} for k in (1, 2, 9, 150, 330, 10**30)] + [{"height": h} for h in (0, 1, 1.45, 2, 6, math.inf)]
    clusterings = [hierarchy.track_clusters(**cut) for cut in cuts]
    relabelings = [count_relabelings(clustering) for clustering in clusterings]
    for _ in range(200):
        write_random_commit(engine, random, create_points)
        for cut, clustering in zip(cuts, clusterings, strict=True):
            k = min(cut["k"], hierarchy.store.count_sites()) if "k" in cut else None
            assert_same_partition(clustering.labels(), hierarchy.labels(k, height=cut.get("height")))
    assert max(map(len, relabelings)) < 40
    engine.verify()


def test_single_linkage_cuts_equal_scipy():
    points, engine = np.random.default_rng(1).random((900, 2)), Engine(window=600)
    engine.insert_many(points[:600])
    by_count, by_height = engine.linkage().track_clusters(40), engine.linkage().track_clusters(height=0.048)
    for stop in range(603, 901, 3):
        engine.insert_many(points[stop - 3 : stop])
        z = linkage(points[stop - 600 : stop])
        assert_same_partition(by_count.labels(), fcluster(z, 40, "maxclust"))
        assert_same_partition(by_height.labels(), fcluster(z, 0.048, "distance"))


@pytest.mark.parametrize("cut", [{"k": 3}, {"k": 1000}, {"height": 0.01}, {"height": 0.03}, {"height": 0.3}])
@pytest.mark.parametrize("name", FOREST_VIEWS)
def test_window_step_visits_and_moves_few_sites(name, cut):
    random, engine = np.random.default_rng(2), Engine(window=4000)
    engine.insert_many(random.random((4000, 2)))
    clustering = engine.open_view(name).track_clusters(**cut)
    relabelings, moved_counts, visit_counts = count_relabelings(clustering), [], []
    for point in random.random((200, 2)):
        clustering._cut.retained.visit_count[0] = 0
        engine.insert(point)
        moved_counts.append(clustering.state.partition.moved_sites.size.item())
        visit_counts.append(clustering._cut.retained.visit_count.item())
    assert len(relabelings) <= 4
    assert np.quantile(moved_counts, 0.75) <= 12
    assert np.quantile(visit_counts, 0.75) <= 60


def test_split_and_merge_cost_the_smaller_side():
    engine = Engine()
    engine.insert_many(np.arange(3000))
    clustering = engine.linkage().track_clusters(height=1)
    engine.remove(20)
    assert clustering.sizes() == {0: 2979, 1: 20}
    assert clustering.state.partition.moved_sites.size.item() == 21
    assert 20 <= clustering._cut.retained.visit_count.item() <= 8 * 20
    engine.insert(20)
    assert clustering.sizes() == {0: 3000}
    assert clustering.state.partition.moved_sites.size.item() == 21


def test_edge_replaced_within_its_cluster_visits_no_site():
    engine = Engine()
    engine.insert_many(np.arange(3000))
    clustering = engine.linkage().track_clusters(height=2)
    engine.remove(1500)
    assert clustering.sizes() == {0: 2999}
    assert (clustering.state.partition.moved_sites.size.item(), clustering._cut.retained.visit_count.item()) == (1, 0)


@pytest.mark.parametrize("name", [*FOREST_VIEWS, "diana"])
def test_cut_continues_after_the_engine_is_emptied(name):
    engine = Engine()
    clustering = engine.open_view(name).track_clusters(2)
    for _ in range(2):
        keys = [engine.insert(point) for point in (0, 1, 5)]
        assert sorted(clustering.sizes().values()) == [1, 2]
        for key in keys:
            engine.remove(key)
            engine.verify()
        assert clustering.count == 0


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("name", FOREST_VIEWS)
def test_interrupted_commit_leaves_a_correct_cut(name, error_type):
    random, engine = np.random.default_rng(3), Engine(window=30)
    engine.insert_many(random.random((30, 2)))
    hierarchy = engine.open_view(name)
    clustering = hierarchy.track_clusters(5)

    def is_in_cut(frame):
        return frame.f_code.co_filename.endswith("cut.py")

    for line_index in itertools.count():
        if not interrupt_at_line(line_index, lambda: engine.insert(random.random(2)), error_type, is_in_cut):
            break
        for point in random.random((2, 2)):
            assert_same_partition(clustering.labels(), hierarchy.labels(5))
            engine.insert(point)
    assert line_index > 10


@pytest.mark.parametrize("split", ["diameter", "mean"])
def test_diana_cut_computes_only_the_splits_that_it_needs(split):
    points, engine = np.random.default_rng(4).random((110, 2)), Engine(window=100)
    engine.insert_many(points[:100])
    hierarchy = engine.diana(split)
    clustering = hierarchy.track_clusters(6)
    for point in points[100:]:
        engine.insert(point)
        assert hierarchy.state.split_count == 5
    assert_same_partition(clustering.labels(), hierarchy.labels(6))
    engine.verify()


def test_diana_cut_rolls_back_a_write_above_the_limit(monkeypatch):
    monkeypatch.setattr(divisive_tree, "MAX_SITES", 3)
    engine = Engine()
    engine.insert_many([0, 1, 5])
    clustering = engine.diana().track_clusters(2)
    with pytest.raises(LimitError, match="at most 3"):
        engine.insert(9)
    assert clustering.labels().tolist() == [0, 0, 1]
    engine.insert(5)
    assert clustering.labels().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("name", [*FOREST_VIEWS, "diana"])
def test_cut_keeps_its_ids_after_reopening(name, tmp_path):
    in_memory_engine, random = Engine(window=40), np.random.default_rng(5)
    expected = in_memory_engine.open_view(name).track_clusters(5)
    with Engine.open(tmp_path / "a.db", window=40) as engine:
        engine.open_view(name).track_clusters(5)
    for batch in random.random((4, 15, 2)):
        with Engine.open(tmp_path / "a.db") as engine:
            for point in batch:
                engine.insert(point)
                in_memory_engine.insert(point)
            clustering = engine.open_view(name).track_clusters(5)
            assert (clustering.labels().tolist(), clustering.events()) == (
                expected.labels().tolist(),
                expected.events(),
            )
