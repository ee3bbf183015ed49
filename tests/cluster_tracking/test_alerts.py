"""Events with `min_size` and `exit_size`."""

import pickle

import pytest

from incluster import Born, Died, Engine, InputError, LimitError


def resize_cluster(engine, size):
    while len(engine) < size:
        engine.insert(0)
    while len(engine) > size:
        engine.remove(engine.keys()[0])


def test_exit_size_prevents_flapping():
    engine, received = Engine(1), []
    view = engine.components()
    view.subscribe(received.append, min_size=4, exit_size=2)
    view.events(min_size=4)
    for size in 4, 3, 4, 2, 4, 1, 3, 4:
        resize_cluster(engine, size)
    assert received == view.events(0, 4, 2) == [Born(1, 0), Died(2, 0), Born(3, 0)]
    assert len(view.events(0, 4)) == 7


def test_events_are_recorded_without_a_subscriber_and_survive_pickling():
    engine = Engine(1)
    engine.components().subscribe(print, min_size=3, exit_size=2)()
    for size in 3, 2:
        resize_cluster(engine, size)
    engine = pickle.loads(pickle.dumps(engine))
    for size in 3, 1:
        resize_cluster(engine, size)
    assert engine.components().events(0, 3, 2) == [Born(1, 0), Died(2, 0)]


def test_position_of_a_closed_view_is_refused_after_reopening():
    engine = Engine(1)
    engine.components().events(min_size=2)
    resize_cluster(engine, 2)
    engine.components().close()
    with pytest.raises(LimitError):
        engine.components().events(1, min_size=2)


@pytest.mark.parametrize("sizes", [(0, None), (2, 0), (2, 3), (1, 2), (2.0, None), (True, None), (3, "2")])
def test_invalid_sizes_are_refused(sizes):
    view = Engine(1).components()
    for call in (lambda: view.subscribe(print, *sizes)), (lambda: view.events(0, *sizes)):
        with pytest.raises(InputError, match="_size"):
            call()
    assert not view.state.alert_logs


def test_refused_call_starts_no_log():
    view = Engine(1).components()
    for call in (lambda: view.subscribe(None, 3)), (lambda: view.events(7, 3)):
        with pytest.raises(InputError):
            call()
    assert not view.state.alert_logs


@pytest.mark.parametrize("min_size", [0, 1.0, True, None])
def test_reads_refuse_an_invalid_min_size(min_size):
    engine = Engine(1)
    view, key = engine.components(), engine.insert(0)
    for read in (lambda size: view.label(key, size)), view.labels, view.sizes:
        with pytest.raises(InputError, match="min_size"):
            read(min_size)


def test_min_size_above_every_cluster_gives_noise():
    engine = Engine(1)
    view, key = engine.components(), engine.insert(0)
    assert (view.label(key, 10**30), view.labels(10**30).tolist(), view.sizes(10**30)) == (-1, [-1], {})
