"""Closing a components view never causes a cluster id or event number to be reused."""

import pickle

import pytest

from incluster import Born, Died, Engine, LimitError


@pytest.fixture(params=["none", "pickle", "file", "backup"])
def engine_and_restart(request, tmp_path):
    path = tmp_path / "a.db"
    engines = [Engine.open(path, eps=1.5) if request.param == "file" else Engine(1.5)]

    def restart():
        engine = engines[-1]
        if request.param == "pickle":
            engines.append(pickle.loads(pickle.dumps(engine)))
        elif request.param != "none":
            target_path = path.with_stem(f"backup{len(engines)}") if request.param == "backup" else path
            if request.param == "backup":
                engine.backup(target_path)
            engine.close()
            engines.append(Engine.open(target_path))
        return engines[-1]

    yield engines[0], restart
    engines[-1].close()


def test_reopened_view_continues_ids_and_event_numbers(engine_and_restart):
    engine, restart = engine_and_restart
    engine.components()
    engine.insert(0, "b"), engine.insert(10, "a")
    engine.components().close()
    engine.insert(20, "c")
    restart().insert(21, "d")
    expected_events = [Born(3, 2), Born(4, 3), Born(5, 4), Died(6, 0), Died(7, 1)]
    for _ in range(2):
        components = restart().components()
        assert components.labels().tolist() == [3, 2, 4, 4]
        assert components.events(after=2) == expected_events
    with pytest.raises(LimitError, match="only those from 3 on"):
        components.events(after=1)


def test_view_that_is_closed_and_reopened_while_empty_keeps_its_counters(engine_and_restart):
    engine, restart = engine_and_restart
    engine.components("complete")
    engine.remove(engine.insert(0))
    engine.components("complete").close()
    engine.components("complete")
    engine = restart()
    engine.insert(0)
    assert engine.components("complete").events(after=2) == [Born(3, 1)]
