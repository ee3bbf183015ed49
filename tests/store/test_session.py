"""Interruptions, threads, forks and callbacks."""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numba
import numpy as np
import pytest

from incluster import Born, Engine, StateError
from tests.interrupts import interrupt_at_line


def create_subscribed_engine(dimension):
    engine = Engine(1.5, window=6, max_age=100)
    components, received_events = engine.components(), []
    for x in 0, 1, 2, 3, 10, 12:
        engine.insert(np.eye(dimension)[0] * x, f"at {x}", time=x, attrs={"x": x})
    components.subscribe(received_events.append)
    return engine, components, received_events


def get_state(engine, components):
    return [
        (key, engine[key].tolist(), engine.attrs(key), components.label(key)) for key in engine
    ], components.events()


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="only a compiled kernel is atomic")
@pytest.mark.parametrize("dimension", [1, 8])
@pytest.mark.parametrize(
    "write",
    [
        lambda engine, unit: engine.insert(11 * unit, "new", time=20, attrs={"a": 1}),
        lambda engine, unit: engine.upsert(11.1 * unit, "at 1", time=101),
        lambda engine, unit: engine.remove("at 2"),
        lambda engine, unit: engine.remove_many(["at 1", "at 10"]),
    ],
    ids=["insert", "upsert", "remove", "remove_many"],
)
def test_write_is_atomic_under_keyboard_interrupt_at_any_line(write, dimension):
    unit = np.eye(dimension)[0]
    engine, components, _ = create_subscribed_engine(dimension)
    before = get_state(engine, components)
    write(engine, unit)
    after, outcomes = get_state(engine, components), set()
    for line_index in itertools.count():
        engine, components, received_events = create_subscribed_engine(dimension)
        if not interrupt_at_line(line_index, lambda engine=engine: write(engine, unit)):
            break
        assert get_state(engine, components) in (before, after)
        outcomes.add(get_state(engine, components) == after)
        engine.insert(1.2 * unit, time=104)
        engine.verify()
        assert len({event.seq for event in received_events}) == len(received_events)
    assert outcomes == {False, True}


@pytest.mark.parametrize("method", ["__enter__", "exit_context"])
@pytest.mark.parametrize("event", ["call", "return"])
def test_keyboard_interrupt_in_enter_or_exit_closes_transaction(method, event):
    engine = Engine(1)

    def raise_interrupt(frame, actual_event, _):
        if (frame.f_code.co_name, actual_event) == (method, event):
            raise KeyboardInterrupt

    def write_in_transaction():
        sys.setprofile(raise_interrupt)
        with engine.transaction():
            engine.insert(0, "first")

    with pytest.raises(KeyboardInterrupt) as exception_info:
        write_in_transaction()
    engine.insert(5, "second")
    del exception_info
    with ThreadPoolExecutor(1) as pool:
        keys = pool.submit(engine.keys).result(timeout=60)
    assert keys == ["first", "second"][(method, event) != ("exit_context", "return") :]
    engine.verify()


def test_transaction_works_in_exit_stack():
    engine = Engine(1)
    with ExitStack() as stack:
        stack.enter_context(engine.transaction(offset=1))
        engine.insert(0)
    assert (len(engine), engine.offset) == (1, 1)


def test_metric_error_rolls_back_write():
    engine = Engine(2, metric=lambda a, b: 1 / 0 if {a, b} == {"bad", "b"} else float(a != b), window=2)
    components = engine.components()
    engine.insert_many(["a", "b"])
    with pytest.raises(ZeroDivisionError):
        engine.insert("bad")
    assert (engine.points().tolist(), engine.neighbors(0), components.count) == (["a", "b"], {1: 1}, 1)


def test_reentrant_call_from_metric_is_rejected():
    engine = Engine(1, metric=lambda a, b: len(engine))
    with pytest.raises(StateError, match="metric must not"):
        engine.insert("a")
    assert len(engine) == 0


def test_subscriber_error_affects_neither_write_nor_other_subscribers():
    engine, received_events = Engine(1), []
    unsubscribe = engine.components().subscribe(lambda event: 1 / 0)
    engine.components().subscribe(received_events.append)
    with pytest.raises(ZeroDivisionError):
        engine.insert_many([0, 5])
    unsubscribe()
    engine.insert(9)
    assert received_events == [Born(1, 0), Born(2, 1), Born(3, 2)]


def test_write_from_subscriber_preserves_event_order():
    engine, received_events = Engine(1), []
    components = engine.components()
    components.subscribe(received_events.append)
    components.subscribe(lambda event: event.seq < 3 and engine.insert(10 * event.seq))
    engine.insert(0)
    assert received_events == components.events() == [Born(1, 0), Born(2, 1), Born(3, 2)]


def test_threads_read_only_committed_transactions():
    engine = Engine(0.05, window=400)
    components = engine.components()

    def insert_pairs(seed):
        for pair in np.random.default_rng(seed).random((300, 2, 2)):
            with engine.transaction():
                engine.insert(pair[0])
                engine.insert(pair[1])
            assert len(engine) % 2 == sum(components.sizes().values()) % 2 == 0
            with engine.locked():
                assert [components.label(key) for key in engine.keys()[-3:]] == components.labels()[-3:].tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(insert_pairs, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert engine.keys() == list(range(2000, 2400))
    engine.verify()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_fork_during_transaction_of_other_thread_restores_last_commit():
    points = np.random.default_rng(0).random((40_000, 2))
    engine, has_entered, has_forked = Engine(0.005, threads=2), threading.Event(), threading.Event()
    engine.insert_many(points[:20_000])
    engine.components()

    def hold_transaction():
        with engine.transaction():
            engine.remove(0)
            has_entered.set()
            has_forked.wait()

    transaction_thread = threading.Thread(target=hold_transaction)
    transaction_thread.start()
    has_entered.wait()
    if (child_pid := os.fork()) == 0:
        status = 1
        try:
            engine.insert_many(points[20_000:])
            engine.verify()
            status = len(engine) != 40_000
        finally:
            os._exit(status)
    has_forked.set()
    transaction_thread.join()
    assert (os.waitpid(child_pid, 0)[1], len(engine)) == (0, 19_999)
