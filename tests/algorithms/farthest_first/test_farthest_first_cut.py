"""`farthest_first().track_clusters(k)`."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from incluster import Engine, InputError
from incluster.algorithms.farthest_first import head_assignment
from incluster.algorithms.farthest_first.head_cut import HeadCut
from incluster.testing import grid_points, rows_of, state_machine

VIEWS = [
    lambda engine: engine.farthest_first().track_clusters(3),
    lambda engine: engine.farthest_first().track_clusters(8),
    lambda engine: engine.farthest_first(max_k=3).track_clusters(3),
    lambda engine: engine.farthest_first(start=[7, 2, "a", 31]).track_clusters(2),
]
# This matrix violates the triangle inequality, and has zero and infinite distances.
DISTANCES = np.array([0, 1, 7, 2, math.inf, math.inf])[np.abs(np.subtract.outer(*2 * [np.arange(16)])) % 6]


def count_differing_letters(a, b):
    return len(set(a) ^ set(b))


def create_test_case(points, views, **options):
    return state_machine(points, views=views, eps=None, **options).TestCase


TestGrid = create_test_case(grid_points(), VIEWS)
TestStrings = create_test_case(st.text("abcde", max_size=4), VIEWS[1:3], metric=count_differing_letters)
TestPrecomputed = create_test_case(
    rows_of(range(16)), VIEWS[::3], metric="precomputed", metric_params={"distances": DISTANCES}
)


def assert_same_partition(labels, expected):
    assert len(set(zip(labels.tolist(), expected.tolist(), strict=True))) == len(set(labels)) == len(set(expected))


def compute_gonzalez_labels(points, start, k, metric):
    heads, distances = [start], cdist(points, points, metric)
    while len(heads) < k:
        heads.append(distances[heads].min(axis=0).argmax())
    return distances[heads].argmin(axis=0)


@pytest.fixture
def call_counts(monkeypatch):
    counts = {"compute_labels": 0, "replace_heads": 0}

    def count_calls(owner, name):
        function = getattr(owner, name)

        def counted_function(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, counted_function)

    count_calls(HeadCut, "compute_labels")
    count_calls(head_assignment, "replace_heads")
    return counts


@pytest.mark.parametrize(
    ("metric", "dimension"), [("euclidean", 2), ("cosine", 5), ("cityblock", 3), ("euclidean", 40)]
)
def test_stream_equals_gonzalez(metric, dimension, call_counts):
    random, engine = np.random.default_rng(0), Engine(window=250, metric=metric)
    engine.insert_many(random.normal(size=(200, dimension)))
    greedy = engine.farthest_first()
    cuts = {k: greedy.track_clusters(k) for k in (5, 40)}
    for step in range(120):
        with engine.transaction():
            engine.insert_many(random.normal(size=(1 + step % 2, dimension)))
            engine.upsert(random.normal(size=dimension), engine.keys()[step])
        start = engine.keys().index(greedy.heads(1)[0])
        for k, cut in cuts.items():
            assert_same_partition(cut.labels(), compute_gonzalez_labels(engine.points(), start, k, metric))
    # Without a radius tree, most changes of a head rebuild an order of this size.
    assert call_counts["replace_heads"] > (20 if dimension <= 20 else 3)
    assert call_counts["compute_labels"] - 2 * greedy.state.rebuild_count < 20


@pytest.mark.parametrize("options", [{}, {"max_k": 30}, {"start": [900, 1100, "absent"]}])
def test_stream_with_ties_and_copies_equals_labels(options, call_counts):
    random, engine = np.random.default_rng(1), Engine(window=800)
    engine.insert_many(random.integers(40, size=(1000, 2)))
    greedy = engine.farthest_first(**options)
    cut = greedy.track_clusters(30)
    for point in random.integers(40, size=(800, 2)):
        engine.insert(point)
        assert_same_partition(cut.labels(), greedy.labels(30))
    assert call_counts["compute_labels"] < 80


def test_new_head_moves_only_its_own_cluster(call_counts):
    engine = Engine()
    engine.insert_many([*range(100), *range(1000, 1100), 3000], keys=range(201))
    cut = engine.farthest_first(start=0).track_clusters(3)
    first_id, second_id = cut.label(0), cut.label(100)
    engine.remove(150)
    assert cut.state.partition.moved_sites.size.item() == 1
    engine.insert(3001, "new head")
    assert cut.state.partition.moved_sites.size.item() == 2
    assert cut.sizes() == {first_id: 100, second_id: 99, cut.label("new head"): 2}
    assert call_counts["compute_labels"] == 1


def test_equal_pinned_points_share_a_cluster():
    engine = Engine()
    cut = engine.farthest_first(start=["a", "b"], max_k=2).track_clusters(2)
    engine.insert_many([0, 0], ["a", "b"])
    assert cut.sizes() == {0: 2}
    engine.insert_many([1, 9], ["c", "d"])
    assert cut.labels().tolist() == [0, 0, 0, 1]
    engine.verify()


def test_reopened_cut_equals_one_in_memory(tmp_path):
    in_memory_engine = Engine(window=40)
    expected = in_memory_engine.farthest_first(start=[50]).track_clusters(5)
    for points in np.random.default_rng(2).integers(12, size=(8, 12, 2)):
        with Engine.open(tmp_path / "a.db", window=40) as engine:
            cut = engine.farthest_first(start=[50]).track_clusters(5)
            for point in points:
                assert engine.insert(point) == in_memory_engine.insert(point)
            assert (cut.labels().tolist(), cut.events()) == (expected.labels().tolist(), expected.events())


@pytest.mark.parametrize(("k", "height"), [(0, None), (4, None), (None, None), (1.5, None), (2, 1.0)])
def test_invalid_cut_is_rejected(k, height):
    engine = Engine()
    with pytest.raises(InputError, match=r"\bk\b"):
        engine.open_view("track_clusters", "farthest_first", (None, 3), k, height)
    assert engine.list_views() == []
