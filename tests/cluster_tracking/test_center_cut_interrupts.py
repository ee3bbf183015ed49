"""Interrupted commits under the tracked cuts of farthest-first and k-means."""

import copy
import itertools

import numpy as np
import pytest

from incluster import Engine
from tests.interrupts import interrupt_at_line


def get_results(cut):
    return cut.labels().tolist(), cut.events()


@pytest.mark.parametrize(
    "open_cut",
    [lambda engine: engine.farthest_first(0).track_clusters(3), lambda engine: engine.kmeans(3).track_clusters()],
)
@pytest.mark.parametrize("inserted_count", [1, 20])
def test_interrupted_commit_is_atomic(open_cut, inserted_count):
    random, original = np.random.default_rng(0), Engine()
    original.insert_many(random.random((16, 2)))
    open_cut(original)
    points = random.random((inserted_count, 2)) + 2
    expected = copy.deepcopy(original)
    expected.insert_many(points)
    for line_count in itertools.count():
        engine = copy.deepcopy(original)
        cut = open_cut(engine)
        engine.upsert(engine.points()[-1], 15)  # So that the next commit can be a repair.
        is_interrupted = interrupt_at_line(
            line_count,
            lambda engine=engine: engine.insert_many(points),
            is_eligible=lambda frame: frame.f_code.co_filename.endswith(("cut.py", "model.py")),
        )
        if len(engine) == len(original):
            assert get_results(cut) == get_results(open_cut(original))
            engine.insert_many(points)
        assert get_results(cut) == get_results(open_cut(expected))
        engine.verify()
        if not is_interrupted:
            break
    assert line_count > 20
