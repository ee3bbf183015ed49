import numpy as np
import pytest

from incluster import Engine
from incluster.delay_embedding import DelayEmbedding
from incluster.views.bars import BarFell, BarRose


def create_square(side_length, x_offset=0):
    """Return the vertices of a square, whose H1 bar has a length of 0.414 × `side_length`."""
    return [[x_offset, 0], [x_offset + side_length, 0], [x_offset + side_length, side_length], [x_offset, side_length]]


def upsert_points(engine, points, first_key=0):
    with engine.transaction():
        for key, point in enumerate(points, first_key):
            engine.upsert(point, key)


def test_thresholds_apply_hysteresis():
    engine, events, event_counts = Engine(np.inf), [], []
    engine.persistence().watch(1, events.append, on=4, off=2)
    for side_length in (6, 10, 6, 11, 5, 4, 9, 10):
        upsert_points(engine, create_square(side_length))
        event_counts.append(len(events))
    assert event_counts == [0, 1, 1, 1, 1, 2, 2, 3]
    assert [(type(event), event.seq, event.bar.birth, event.count) for event in events] == [
        (BarRose, 1, 10, 1),
        (BarFell, 2, 5, 0),
        (BarRose, 3, 10, 1),
    ]


def test_one_commit_emits_event_for_each_bar():
    engine, events = Engine(20), []
    engine.insert_many(create_square(13))
    unsubscribe = engine.persistence().watch(1, events.append, on=4)
    engine.insert_many(create_square(12, 100) + create_square(11, 200) + create_square(10, 300))
    engine.remove_many([8, 12])
    unsubscribe()
    engine.remove(0)
    summary = [(type(event), event.bar.birth, event.count) for event in events]
    assert summary == [(BarRose, 12, 2), (BarRose, 11, 3), (BarRose, 10, 4), (BarFell, 10, 3), (BarFell, 11, 2)]
    assert not engine.persistence()._watchers


def test_noisy_sine_burst_emits_one_rise_and_one_fall():
    time = np.arange(1000)
    samples = np.sin(time / 4) * ((time > 300) & (time < 600)) + np.random.default_rng(0).normal(0, 0.15, 1000)
    engine, embedding, alerts = Engine(np.inf, window=80), DelayEmbedding(2, 6), []
    engine.persistence().watch(1, lambda event: alerts.append((type(event), engine.keys()[-1])), on=0.7, off=0.35)
    for point in embedding.extend(samples):
        engine.insert(point)
    assert [event_type for event_type, _ in alerts] == [BarRose, BarFell]
    assert 300 < alerts[0][1] < 400 < 600 < alerts[1][1] < 700


def test_callback_exception_does_not_abort_write_or_other_callbacks():
    engine, events = Engine(np.inf), []
    engine.persistence().watch(1, lambda event: 1 / 0, on=1)
    engine.persistence().watch(1, events.append, on=1)
    with pytest.raises(ZeroDivisionError):
        engine.insert_many(create_square(5))
    assert (len(engine), len(events)) == (4, 1)


def test_callback_can_write_and_close_view():
    engine, events = Engine(np.inf), []
    view = engine.persistence()

    def handle_event(event):
        events.append(type(event))
        if type(event) is BarRose:
            engine.insert([2.5, 2.5])
        else:
            engine.remove(4)
            view.close()

    view.watch(1, handle_event, on=1)
    engine.insert_many(create_square(5))
    assert (events, len(engine)) == ([BarRose, BarFell], 4)
