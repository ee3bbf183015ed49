"""A repr shows an object's type, settings and size, and never raises or computes distances."""

from operator import methodcaller

import pytest

from incluster import DelayEmbedding, Engine

VIEW_FACTORIES_BY_REPR = {
    "components(linkage='complete') below eps=1.5: 2 clusters": methodcaller("components", "complete"),
    "linkage(method='single'): 4 points": Engine.linkage,
    "linkage(method='ward'): 4 points": methodcaller("linkage", "ward"),
    "farthest_first(max_k=3): 4 points": methodcaller("farthest_first", max_k=3),
    "dasgupta(beta=2.0, alpha=1.0, randomized=False): 4 points": Engine.dasgupta,
    "diana(split='mean'): 4 points": methodcaller("diana", "mean"),
    "kmeans(k=2, init='farthest', n_init=1): 4 points": methodcaller("kmeans", 2),
    "persistence(max_dim=1, complex='rips'): 4 points": Engine.persistence,
}


@pytest.fixture
def engine():
    engine = Engine(eps=1.5, window=10)
    engine.insert_many([0, 1, 1, 5])
    return engine


def test_engine_repr_shows_settings_and_size(engine):
    assert repr(engine) == "<Engine eps=1.5 metric=euclidean window=10: 4 points in 1-d, 3 edges>"
    engine.close()
    assert repr(engine) == "<Engine eps=1.5 metric=euclidean window=10: closed>"
    assert repr(Engine(metric="cosine")) == "<Engine metric=cosine: 0 points>"


def test_durable_engine_repr_shows_path(tmp_path):
    with Engine.open(tmp_path / "points.db") as engine:
        assert "points.db" in repr(engine)


@pytest.mark.parametrize(("expected", "open_view"), VIEW_FACTORIES_BY_REPR.items())
def test_view_repr_shows_arguments_and_size(engine, expected, open_view):
    view, (prefix, _) = open_view(engine), expected.split(":")
    assert repr(view) == f"<{expected}>"
    with engine.transaction():  # A read would raise here.
        engine.insert(9)
        assert repr(view).startswith(f"<{prefix}: ")
    view.close()
    assert repr(view) == f"<{prefix}: closed>"


def test_repr_computes_no_distances():
    calls = []
    engine = Engine(metric=lambda a, b: calls.append(0) or abs(a - b)[0])
    views = engine.linkage(), engine.linkage("average"), engine.farthest_first(), engine.dasgupta(), engine.diana()
    engine.insert_many(range(20))
    calls.clear()
    assert repr([engine, *views]).count("20 points") == 6
    assert not calls


def test_delay_embedding_repr_shows_arguments():
    assert repr(DelayEmbedding(2, 8)) == "DelayEmbedding(dim=2, lag=8)"
