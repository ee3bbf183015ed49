import itertools
import sys

import numpy as np
import pytest

from incluster import Engine
from incluster.runtime import polling


def interrupt_at_poll(poll_index, call):
    """Raise `KeyboardInterrupt` in a kernel's poll, as a signal handler would. Return whether it was reached."""
    poll_counter = itertools.count()

    def trace(frame, *_):
        if frame.f_code is polling._enter_interpreter.__code__ and next(poll_counter) == poll_index:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize(("step", "is_polled"), [(0, False), (6, False), (7, True), (8, False), (15, True)])
def test_poll_enters_the_interpreter_once_per_period(step, is_polled):
    assert interrupt_at_poll(0, lambda: polling.poll_interrupts(step, 8)) == is_polled


@pytest.mark.parametrize("complex", ["rips", "cech"])
def test_persistence_recovers_from_an_interrupt_inside_any_kernel(complex):
    def open_view():
        engine = Engine(eps=0.025)
        engine.insert_many(np.random.default_rng(0).random((4200, 2)))
        return engine.persistence(1, complex)

    expected = open_view().bars(0)
    for poll_index in itertools.count(0, 7):
        view = open_view()
        if not interrupt_at_poll(poll_index, lambda view=view: view.diagram(0)):
            break
        assert view.bars(0, top=50) == expected[:50]
    assert poll_index > 40
    assert interrupt_at_poll(0, lambda: view.bars(0))
    assert view.bars(0) == expected


@pytest.mark.parametrize("linkage", ["single", "complete"])
def test_opening_components_is_interruptible_but_a_commit_is_atomic(linkage):
    engine, points = Engine(eps=0.025), np.random.default_rng(0).random((5000, 2))
    engine.insert_many(points[:4200])
    for poll_index in range(5):
        assert interrupt_at_poll(poll_index, lambda: engine.components(linkage))
    view = engine.components(linkage)
    assert not interrupt_at_poll(0, lambda: engine.insert_many(points[4200:]))
    assert view.find_difference() is None


def test_index_build_is_interruptible_but_rebalancing_is_atomic():
    engine, points = Engine(), np.random.default_rng(0).random((2000, 2))
    engine.insert_many(points)
    assert interrupt_at_poll(0, lambda: engine.nearest(points[5]))
    assert list(engine.nearest(points[5])) == [5]
    assert not interrupt_at_poll(0, lambda: [engine.insert([step, step]) for step in range(2000)])
