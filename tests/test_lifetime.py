"""Reference counting alone must free large arrays, since the cyclic collector is triggered by object counts."""

import gc
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from operator import methodcaller

import numpy as np
import pytest

from incluster import Engine, StateError
from incluster.testing.machine import list_default_views

POINTS = np.random.default_rng(0).random((40, 2))
VIEW_FACTORIES = [*list_default_views(), methodcaller("kmeans", 3)]


@pytest.fixture(autouse=True)
def _disable_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def create_engine_and_view(open_view):
    engine = Engine(0.3)
    engine.insert_many(POINTS[1:])
    view = open_view(engine)
    view.refresh()
    engine.insert(POINTS[0])
    engine.verify()
    return engine, view


@pytest.mark.parametrize("open_view", VIEW_FACTORIES)
def test_unreferenced_engine_is_freed_immediately(open_view):
    create_engine_and_view(open_view)  # Compile first, since compilation retains stack frames.
    engine, view = create_engine_and_view(open_view)
    store_ref = weakref.ref(engine.store)
    del engine, view
    assert store_ref() is None


def count_array_bytes():
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


@pytest.mark.parametrize("closed_object", ["view", "engine"])
@pytest.mark.parametrize("open_view", VIEW_FACTORIES)
def test_close_frees_view_arrays(open_view, closed_object, request):
    engine, view = create_engine_and_view(open_view)  # Before tracing, to exclude the store and compilation.
    view.close()
    request.addfinalizer(tracemalloc.stop)
    tracemalloc.start()
    view = open_view(engine)
    engine.verify()
    assert count_array_bytes() > 0
    {"view": view, "engine": engine}[closed_object].close()
    assert count_array_bytes() == 0
    with pytest.raises(StateError, match=f"the {closed_object} .*is closed"):
        view.refresh()
    assert repr(view).endswith(": closed>")


def test_close_frees_state_despite_subscription():
    _engine, view = create_engine_and_view(Engine.farthest_first)
    unsubscribe, state_ref = view.subscribe(print, 2), weakref.ref(view.state)
    view.close()
    assert state_ref() is None
    unsubscribe()


def test_closed_view_keeps_settings():
    view = Engine().dasgupta(beta=3, alpha=2)
    view.close()
    assert (view.beta, view.alpha) == (3, 2)


def test_view_outlives_engine():
    engine, tree = create_engine_and_view(Engine.linkage)
    z, expected_repr = tree.matrix(), repr(tree)
    del engine
    np.testing.assert_array_equal(tree.matrix(), z)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tree)).matrix(), z)
    assert repr(tree) == expected_repr
    tree.close()
    assert "closed" in repr(tree)


def test_engine_alive_at_interpreter_exit_prints_no_error():
    script = "import os, sys, incluster; os.engine = incluster.Engine(); sys.retained = list(sys.modules.values())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""
