import logging
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from incluster import Engine, InputError, StateError
from incluster.runtime import throttled_logger

POINTS = np.random.default_rng(0).random((400, 2))


def get_counters(engine):
    stats = engine.stats()
    return [stats[name] for name in ("writes", "refused_writes", "repairs", "rebuilds")]


@pytest.fixture
def clock(monkeypatch):
    """A list whose item is the throttle's time. Each throttle starts with no history."""
    now = [0.0]
    monkeypatch.setattr(throttled_logger, "monotonic", lambda: now[0])
    for logger in throttled_logger.rebuild_logger, throttled_logger.write_logger:
        monkeypatch.setattr(logger, "_next_info_times", {})
    return now


def test_writes_are_commits_that_the_user_requested(tmp_path):
    with Engine.open(tmp_path / "stream.db", eps=1) as engine:
        engine.components().get_changes()
        assert get_counters(engine) == [0, 0, 0, 1]
        engine.insert_many([0, 1])
        with engine.transaction():
            engine.insert(2)
            engine.remove(0)
        with pytest.raises(KeyError):
            engine.remove(0)
        assert get_counters(engine) == [2, 1, 2, 1]
    with Engine.open(tmp_path / "stream.db", read_only=True) as engine:
        with pytest.raises(StateError):
            engine.insert(5)
        assert get_counters(engine)[:3] == [0, 1, 0]


def test_repairs_and_rebuilds_are_counted_for_each_view():
    engine = Engine(0.05)
    engine.insert_many(POINTS[:200])
    tree = engine.linkage()
    cut, components = tree.track_clusters(3), engine.components()
    for point in POINTS[200:205]:
        engine.insert(point)
    engine.insert_many(POINTS[205:])
    engine.update_settings(eps=0.06)
    tree_counts = {"repairs": 6, "rebuilds": 2}
    assert engine.stats()["view_counters"] == {
        str(tree.spec): tree_counts,
        str(cut.spec): tree_counts,
        str(components.spec): {"repairs": 6, "rebuilds": 2},
    }
    for view in tree, cut, components:
        view.close()
        assert get_counters(engine) == [8, 0, 12, 4]
    assert engine.stats()["view_counters"] == {}
    assert get_counters(pickle.loads(pickle.dumps(engine))) == [0, 0, 0, 0]


def test_rebuilds_are_logged_at_info_once_a_minute(caplog, clock):
    engine = Engine()
    tree = engine.linkage()
    caplog.set_level(logging.DEBUG, "incluster.rebuilds")
    for clock[0], batch in zip([0, 59, 60], np.split(POINTS[:300], 3), strict=True):
        engine.insert_many(batch)
        tree.refresh()
    engine.insert(POINTS[300])
    tree.refresh()
    assert [record.levelname for record in caplog.records] == ["INFO", "DEBUG", "INFO"]
    assert caplog.messages[-1].startswith("rebuilt SpanningTree in ")
    assert "points=300" in caplog.messages[-1]


def test_refusals_and_late_rows_are_logged_without_points_or_keys(caplog, clock):
    engine = Engine(max_age=10)
    caplog.set_level(logging.INFO, "incluster.writes")
    engine.insert([1, 2], time=100)
    for _ in range(3):
        with pytest.raises(InputError, match="secret"):
            engine.insert(["secret", 2], time=100)
        engine.insert([12345, 2], "secret", time=0)
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("incluster.writes", "INFO"),
        ("incluster.writes", "WARNING"),
    ]
    assert caplog.messages[0] == "refused a write with PointError (refused_writes=1)"
    assert "secret" not in caplog.text
    assert "12345" not in caplog.text


@pytest.mark.skipif(os.environ.get("NUMBA_DISABLE_JIT") == "1", reason="nothing is compiled")
def test_compilation_is_logged(tmp_path):
    script = (
        "import logging; logging.basicConfig(); logging.getLogger('incluster').setLevel('INFO');"
        "from incluster.metrics.ranks import hash_int64; hash_int64(1)"
    )
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path),
        "HOME": str(tmp_path),
    }
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert "INFO:incluster.compilation:compiling the kernels that the cache lacks: count=1" in result.stderr
    assert "INFO:incluster.compilation:compiled the kernels in " in result.stderr
