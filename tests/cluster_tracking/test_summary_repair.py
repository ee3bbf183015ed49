"""Summaries are repaired exactly, in work and memory proportional to the change."""

import gc
import itertools
import math
import weakref
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from incluster import Engine
from incluster.cluster_tracking.summaries import exact_sums
from incluster.cluster_tracking.summaries.summary_state import SummaryState
from incluster.store.store import Store
from tests.interrupts import interrupt_at_line


@pytest.fixture
def work(monkeypatch):
    """Count the sites and rows that pass through the store's and the summaries' bulk reads."""
    counts = Counter()

    def count_results(owner, name):
        def call_and_count(*arguments, function=getattr(owner, name)):  # noqa: B008
            counts[name] += len(result := function(*arguments))
            return result

        monkeypatch.setattr(owner, name, call_and_count)

    count_results(Store, "compute_point_distances")
    count_results(Store, "list_site_rows")
    count_results(SummaryState, "_list_sites")
    return counts


def assert_summaries_match_reference(view):
    view.summarize_clusters()
    assert view.find_read_difference() is None


def test_exact_sums_equal_rational_arithmetic():
    rng = np.random.default_rng(0)
    partials, expected = np.zeros((0, 3)), np.zeros(3, object)
    for row_count in rng.integers(1, 40, 60):
        rows = rng.normal(size=(row_count, 3)) * 10.0 ** rng.integers([-323, -3, 9], [150, 3, 10], (row_count, 3))
        counts = rng.choice(np.array([1, 1, -1, 0, 3, -(2**30) - 1], np.int32), row_count)
        partials = exact_sums.add_rows(partials, rows, counts.astype(float))
        expected += counts.astype(object) @ np.frompyfunc(Fraction, 1, 1)(rows)
        assert exact_sums.round_sums(partials).tolist() == list(map(float, expected))
        assert len(partials) < 50


@pytest.mark.parametrize(
    ("metric", "params", "eps"),
    [
        ("euclidean", None, 1.7),
        ("minkowski", {"p": 0.5}, 3.5),
        ("canberra", None, 0.25),
        ("cosine", None, 0.0003),
        ("haversine", None, 190),
        ("sqeuclidean", None, 2.9),
        ("braycurtis", None, 0.05),
        ("hamming", None, 0.6),
        (lambda a, b: abs(a - b).sum(), None, 2.1),
    ],
)
def test_random_writes_match_reference(metric, params, eps):
    rng = np.random.default_rng(0)
    engine = Engine(eps=eps, metric=metric, metric_params=params, window=70)
    view = engine.components()
    for step in range(400):
        point = rng.integers(1, [16, 7]) if rng.random() < 0.8 else [3, 3]
        key, time = rng.integers(90).item(), rng.choice([None, step, rng.random() * 400])
        engine.upsert(point, key if key % 3 else str(key), time=time)
        if rng.random() < 0.15:
            engine.remove(engine.keys()[rng.integers(len(engine))])
        if step > 70 and rng.random() < (0.1 if callable(metric) else 0.4):
            assert_summaries_match_reference(view)
    assert view._acquire_summaries().rebuild_count == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
def test_representative_follows_a_drifting_centroid(metric):
    rng = np.random.default_rng(0)
    engine = Engine(eps=1e9, metric=metric, window=60)
    view = engine.components()
    for step in range(300):
        engine.insert(rng.normal([100, step % 150]))
        assert_summaries_match_reference(view)


def test_outlier_leaves_no_rounding_error():
    engine = Engine(eps=1e13)
    engine.insert_many(1e9 + np.random.default_rng(0).normal(size=(100, 2)))
    view = engine.components()
    expected = view.summarize_cluster(0)
    engine.insert([1e12, -1e12], key="outlier")
    assert view.summarize_cluster(0) != expected
    engine.remove("outlier")
    assert view.summarize_cluster(0) == expected
    assert expected.centroid.tolist() == [math.fsum(column) / 100 for column in engine.points().T]


@pytest.mark.parametrize("has_copies", [False, True])
def test_window_step_does_not_read_all_members(work, has_copies):
    size, step_count = 10_000, 100
    rng = np.random.default_rng(0)
    points = rng.integers(0, 3, (size + step_count, 2)) if has_copies else rng.random((size + step_count, 2)) * 30
    engine = Engine(eps=1.1, window=size)
    engine.insert_many(points[:size], times=range(size))
    view = engine.components()
    assert view.summarize_cluster(0).size == size
    work.clear()
    for index in range(size, size + step_count):
        engine.insert(points[index], time=index)
        assert view.summarize_cluster(0)[-2:] == (index - size + 1, index)
    assert 0 < work.total() < step_count * 1.5 * math.sqrt(size)
    assert_summaries_match_reference(view)


def test_medoid_repair_is_linear_in_cluster_size(work):
    points = np.random.default_rng(0).integers(0, 2, (201, 40))
    engine = Engine(eps=0.5, metric="hamming", window=200)
    engine.insert_many(points[:200])
    view = engine.components()
    view.summarize_cluster(0)
    engine.insert(points[200])
    work.clear()
    view.summarize_cluster(0)
    assert 200 <= work["compute_point_distances"] <= 3 * 200


def test_medoid_repair_can_replace_every_site():
    engine = Engine(eps=1, metric="hamming")
    engine.insert_many([[0, 0]] * 20)
    view = engine.components()
    view.summarize_clusters()
    engine.insert_many([[0, 1]] * 15)
    engine.remove_many(range(20))
    assert view.summarize_clusters() == [(0, 15, 15, None, 20, None, None)]


def test_only_changed_and_requested_clusters_are_computed(work):
    engine = Engine(eps=1.5)
    engine.insert_many([*range(0, 1000, 10), *range(1, 500, 10), 2])
    view = engine.components()
    assert len(view.summarize_clusters(min_size=3)) == 1
    assert work["compute_point_distances"] == 3
    view.summarize_clusters()
    engine.insert(12)
    work.clear()
    assert len(view.summarize_clusters()) == 100
    assert work["compute_point_distances"] == 3
    work.clear()
    view.summarize_clusters()
    assert work.total() == 0


def test_memory_is_bounded_in_a_long_window():
    engine = Engine(eps=1.5, window=40)
    view = engine.components()
    state = view._acquire_summaries()
    for step in range(1500):
        engine.insert(step % 3, time=step)
        if step < 1000:
            view.summarize_clusters()
            assert all(time_span.count_entries() <= 80 for time_span in state._time_spans.values())
        assert len(state._written_codes) <= 80
    assert_summaries_match_reference(view)


def create_summarized_engine():
    engine = Engine(eps=1.5)
    engine.insert_many([*range(30), *range(31, 35), *[15] * 10], times=range(44))
    view = engine.components()
    view.summarize_clusters()
    return engine, view


def test_failed_commit_renumbers_groups_without_affecting_summaries():
    class FailingListener:
        def apply_commit(self):
            raise MemoryError

        def revert_commit(self):
            pass

    engine, view = create_summarized_engine()
    engine.insert(-9)
    engine.remove(3)
    expected = view.summarize_clusters()
    view.session.commit_listeners["failing"] = FailingListener()
    with pytest.raises(MemoryError):
        engine.insert(30)
    del view.session.commit_listeners["failing"]
    assert view.summarize_clusters() == expected
    engine.insert(30)
    assert_summaries_match_reference(view)


@pytest.mark.parametrize("interrupts_read", [False, True])
def test_interrupt_at_any_line_leaves_summaries_correct(interrupts_read):
    def is_eligible(frame):
        return "summaries" in frame.f_code.co_filename.rsplit("incluster", 1)[-1]

    for line_count in itertools.count():
        engine, view = create_summarized_engine()

        def write(engine=engine):
            engine.upsert(30, 0, time=50)

        if interrupts_read:
            write()
        call = view.summarize_clusters if interrupts_read else write
        was_interrupted = interrupt_at_line(line_count, call, is_eligible=is_eligible)
        assert_summaries_match_reference(view)
        if not was_interrupted:
            break
    assert line_count > (100 if interrupts_read else 5)


def test_summaries_create_no_reference_cycle():
    create_summarized_engine()  # Compilation creates cycles.
    gc.disable()
    try:
        engine, view = create_summarized_engine()
        state = weakref.ref(view._acquire_summaries())
        del engine, view
        assert state() is None
    finally:
        gc.enable()


def test_summaries_follow_new_settings_and_a_reopened_file(tmp_path):
    with Engine.open(tmp_path / "points.db", eps=1.5) as engine:
        engine.insert_many([*range(30), *range(31, 35)], times=range(34))
        view = engine.components()
        assert [summary.size for summary in view.summarize_clusters()] == [30, 4]
        engine.update_settings(eps=2.5, window=33)
        expected = [(0, 33, 33, [565 / 33], 17, 1, 33)]
        assert view.summarize_clusters() == expected
    with Engine.open(tmp_path / "points.db") as engine:
        assert engine.components().summarize_clusters() == expected
