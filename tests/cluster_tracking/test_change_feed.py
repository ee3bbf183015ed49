"""`get_changes`: positions, snapshots, retention and cost."""

import pickle

import numpy as np
import pytest

from incluster import Engine, InputError, LimitError, MembershipChange
from incluster.cluster_tracking import change_feed


def apply_changes(labels, changes):
    for _, key, cluster_id in changes:
        if cluster_id is None:
            labels.pop(key, None)
        else:
            labels[key] = cluster_id
    return labels


def get_labels_by_key(engine, view):
    return dict(zip(engine.keys(), view.labels().tolist(), strict=True))


@pytest.fixture
def short_retention(monkeypatch):
    monkeypatch.setattr(change_feed, "MIN_RETAINED_TOMBSTONES", 5)


def test_changes_list_moves_removals_and_expiries():
    engine = Engine(1.5, window=4)
    view = engine.components()
    engine.insert_many([0, 1, 3], ["a", "b", "c"])
    assert view.get_changes() == [MembershipChange(1, "a", 0), (2, "b", 0), (3, "c", 1)]
    engine.insert(2, "bridge")
    assert view.get_changes(3) == [(4, "c", 0), (5, "bridge", 0)]
    engine.insert(9, "far")
    assert view.get_changes(5) == [(6, "a", None), (7, "far", 2)]
    engine.upsert(9.5, "far")
    assert view.get_changes(7) == []


def test_only_the_latest_change_of_a_key_is_kept():
    engine = Engine(1.5)
    view = engine.components()
    engine.insert(0, "fixed")
    position = view.get_changes()[-1].seq
    for step in range(50):
        engine.insert(10 * step + 10, "moving")
        engine.remove("moving")
    assert view.get_changes(position) == [(101, "moving", None)]


def test_group_that_gets_another_id_without_moving_is_reported():
    """The sites of the cluster with fewer sites move, but its copies give it the id."""
    engine = Engine(1.5)
    view = engine.components()
    engine.insert_many([0, 0, 0, 0, 2, 3, 4])
    labels = apply_changes({}, changes := view.get_changes())
    engine.insert(1)
    assert apply_changes(labels, view.get_changes(changes[-1].seq)) == dict.fromkeys(range(8), 0)


@pytest.mark.parametrize("to_key", [int, str])
def test_expired_position_is_refused_and_a_snapshot_resumes(short_retention, to_key):
    engine = Engine(1.5)
    view = engine.components()
    engine.insert(0, "old")
    view.get_changes()
    for step in range(20):
        engine.remove(engine.insert(9, to_key(step)))
    with pytest.raises(LimitError, match="after=0"):
        view.get_changes(1)
    assert view.get_changes() == [(41, "old", 0)]
    assert view.get_changes(41) == []
    assert [change.key for change in view.get_changes(31)] == list(map(to_key, range(15, 20)))
    with pytest.raises(LimitError):
        view.get_changes(30)


def test_one_commit_that_removes_every_point_is_retained(short_retention):
    engine = Engine(1.5)
    view = engine.components()
    engine.insert_many(np.arange(100))
    position = view.get_changes()[-1].seq
    engine.remove_many(engine.keys())
    assert apply_changes(dict.fromkeys(range(100)), view.get_changes(position)) == {}


@pytest.mark.parametrize("after", [-1, 1.0, True, None, "1", 3, 10**30])
@pytest.mark.parametrize("is_feed_on", [False, True])
def test_invalid_position_is_refused(after, is_feed_on):
    engine = Engine(1.5)
    view = engine.components()
    engine.insert_many([0, 5])
    if is_feed_on:
        view.get_changes()
    with pytest.raises(InputError, match=r"after"):
        view.get_changes(after)
    assert (view.state.change_feed is not None) == is_feed_on


def test_position_of_a_closed_view_is_refused_after_reopening():
    engine = Engine(1.5)
    engine.insert_many([0, 5])
    position = engine.components().get_changes()[-1].seq
    engine.components().close()
    engine.insert_many([10, 15, 20])
    view = pickle.loads(pickle.dumps(engine)).components()
    for _ in range(2):  # Before and after the new feed starts.
        with pytest.raises(LimitError):
            view.get_changes(position)
        assert view.get_changes()[0].seq > position


@pytest.mark.parametrize("to_key", [int, str])
def test_memory_is_flat_in_a_window(short_retention, to_key):
    engine, rng = Engine(1.5, window=50), np.random.default_rng(0)
    view = engine.components()
    labels, position = {}, 0
    for step in range(3000):
        engine.insert(rng.integers(15, size=2), to_key(step))
        if step % 40 == 0:
            changes = view.get_changes(position)
            position = changes[-1].seq
            assert apply_changes(labels, changes) == get_labels_by_key(engine, view)
    feed = view.state.change_feed
    assert len(feed._table.seq) < 200
    assert len(feed._key_encoder.surrogate_code_to_key) < 110


def test_insertion_into_a_large_cluster_examines_one_key():
    engine = Engine(1.5)
    view = engine.components()
    engine.insert_many(np.arange(1000))
    view.get_changes()
    table = view.state.change_feed._table
    engine.insert(1000)
    assert np.count_nonzero(table.staged_code) == 1


def test_table_does_not_grow_while_a_window_accumulates_tombstones(short_retention, monkeypatch):
    monkeypatch.setattr(change_feed, "_ENTRIES_PER_CALL", 300)
    engine, points = Engine(eps=0.01, window=1000), np.random.default_rng(0).random((3500, 2))
    engine.insert_many(points[:1000])
    view = engine.components()
    assert apply_changes({}, view.get_changes()) == get_labels_by_key(engine, view)
    table = view.state.change_feed._table
    for point in points[1000:]:
        engine.insert(point)
    assert table.tombstone_count.item() == 1000
    assert view.state.change_feed._table is table
