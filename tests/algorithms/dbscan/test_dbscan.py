import csv
import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from incluster import Born, Died, Engine, InputError, Merged, Split, VerificationError, reference
from incluster.algorithms.dbscan import index_update, maintainer
from incluster.testing.cluster_id_checker import ClusterIdChecker
from tests.interrupts import interrupt_at_line

BRIDGE = [-2, -1.9, -1.8, -1, 0, 1, 1.8, 1.9, 2]
"""With eps=1.05 and min_samples=4, the point 0 is a border point at equal distance from two clusters."""
DISTANCES = np.abs(np.subtract.outer(*2 * [np.arange(60.0)]))
GRID_INPUTS = {
    "grid": ({"eps": 1.5}, lambda rng, count: rng.integers(11, size=(count, 2))),
    "line": ({"eps": 2.5}, lambda rng, count: rng.integers(70, size=(count, 1))),
    "8-d": ({"eps": 1.1}, lambda rng, count: rng.integers(2, size=(count, 8))),
    "cosine": ({"eps": 0.004, "metric": "cosine"}, lambda rng, count: rng.integers(1, 9, size=(count, 3))),
    "haversine": ({"eps": 170, "metric": "haversine"}, lambda rng, count: rng.integers(11, size=(count, 2))),
    "bits": ({"eps": 1.5, "metric": "bit_hamming"}, lambda rng, count: rng.integers(256, size=count, dtype=np.uint64)),
    "sparse": (
        {"eps": 1.5},
        lambda rng, count: sparse.csr_array(np.pad(rng.integers(11, size=(count, 2)), [(0, 0), (0, 5000)])),
    ),
    "objects": (
        {"eps": 2.5, "metric": lambda a, b: abs(int(a) - int(b))},
        lambda rng, count: list(map(str, rng.integers(70, size=count))),
    ),
    "precomputed": (
        {"eps": 2.5, "metric": "precomputed", "metric_params": {"distances": DISTANCES}},
        lambda rng, count: rng.integers(60, size=count),
    ),
}


def load_engine(points, eps, min_samples, **options):
    engine = Engine(eps, **options)
    engine.insert_many(points)
    return engine, engine.dbscan(min_samples)


def count_calls(monkeypatch, module, name):
    function, calls = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(None) or function(*arguments))
    return calls


def apply_random_write(engine, rng, draw_points):
    keys, operation = engine.keys(), rng.integers(12)
    if operation < 4 or not keys:
        engine.insert(draw_points(rng, 1)[0])
    elif operation < 7:
        engine.remove(keys[rng.integers(len(keys))])
    elif operation < 9:
        engine.upsert(draw_points(rng, 1)[0], keys[rng.integers(len(keys))])
    elif operation < 10:
        engine.insert_many(draw_points(rng, 30))
    elif operation < 11:
        engine.remove_many(keys[:: rng.integers(1, 6)])
    else:
        with engine.transaction():
            engine.remove_many(engine.insert_many(draw_points(rng, 6))[:3] + keys[-1:])
            engine.insert_many(draw_points(rng, 3))


@pytest.mark.parametrize(
    ("input_name", "max_edges"), [("grid", 10**6), ("8-d", 10**6), *((name, 30) for name in GRID_INPUTS)]
)
def test_random_writes_equal_reference_without_rebuild(input_name, max_edges, monkeypatch):
    (options, draw_points), rng = GRID_INPUTS[input_name], np.random.default_rng(0)
    engine = Engine(**options, window=60, max_edges=max_edges)
    checker, drop_states = ClusterIdChecker(engine, engine.dbscan(4)), []
    checker.add_consumer(engine, 1)
    rebuilds = count_calls(monkeypatch, maintainer, "create_state")
    for _ in range(100):
        apply_random_write(engine, rng, draw_points)
        drop_states.append(engine.store.has_dropped_edges)
        checker.check_commit(engine)
        assert engine.dbscan(4).find_difference() is None
    assert not rebuilds
    assert set(itertools.pairwise(drop_states)) >= (
        {(False, True), (True, True), (True, False)} if max_edges == 30 else {(False, False)}
    )


@pytest.mark.parametrize("min_samples", [1, 2, 5, 12])
def test_core_points_and_noise_equal_sklearn(min_samples):
    points = np.random.default_rng(1).normal(size=(3000, 2))
    engine, view = load_engine(points[:2000], 0.09, min_samples, window=2500)
    for point in points[2000:]:
        engine.insert(point)
    engine.verify()
    points, labels, is_core = engine.points(), view.labels(), view.get_core_mask()
    expected = DBSCAN(0.09, min_samples=min_samples).fit(points)
    np.testing.assert_array_equal(np.flatnonzero(is_core), expected.core_sample_indices_)
    np.testing.assert_array_equal(labels == -1, expected.labels_ == -1)
    is_contested = (engine.adjacency().toarray().astype(bool) & is_core & (labels[:, None] != labels)).any(axis=1)
    assert is_contested.mean() < 0.02
    assert adjusted_rand_score(labels[~is_contested], expected.labels_[~is_contested]) == 1


def test_tied_border_point_follows_rank_in_every_order():
    joined_sides = set()
    for seed in range(6):
        left_rank, right_rank = reference.compute_ranks([-1, 1], seed=seed)
        engine, view = load_engine([], 1.05, 4, seed=seed)
        for index in np.random.default_rng(seed).permutation(len(BRIDGE)):
            engine.insert(BRIDGE[index], str(BRIDGE[index]))
        side = "-1" if left_rank < right_rank else "1"
        assert (view.count, view.is_core("0"), view.is_core(side)) == (2, False, True)
        assert view.label("0") == view.label(side) == view.predict(0)
        joined_sides.add(side)
    assert len(joined_sides) == 2


def test_copies_count_toward_min_samples_and_cause_events():
    engine, view = load_engine(BRIDGE, 1.05, 4)
    engine.remove(engine.insert(0))
    copy_keys = engine.insert_many([50] * 3)
    assert view.label(copy_keys[0]) == -1
    engine.remove(engine.insert(50))
    assert list(map(type, view.events())) == [Merged, Split, Born, Died]


def test_predict_uses_nearest_core_point_and_inserts_nothing():
    engine, view = load_engine(BRIDGE, 1.05, 4)
    version = engine.store.version
    assert [view.predict(x) for x in (-0.01, 0.01, 3.04, 3.06)] == [0, 1, 1, -1]
    assert [view.predict(x) for x in BRIDGE] == view.labels().tolist()
    assert (len(engine), engine.store.version) == (len(BRIDGE), version)
    assert Engine(1).dbscan().predict([0, 0]) == -1
    with pytest.raises(InputError):
        view.predict([0, 0])
    with pytest.raises(KeyError):
        view.is_core("absent")


def test_invalid_arguments_are_refused():
    for min_samples in (0, 2.5, True, "5", None):
        with pytest.raises(InputError, match="min_samples"):
            Engine(1).dbscan(min_samples)
    with pytest.raises(InputError, match=r"dbscan\(\) needs an ε-graph"):
        Engine().dbscan()
    engine, view = load_engine([0, 0], 1, 10**30)
    assert view.labels().tolist() == [-1, -1]
    with pytest.raises(InputError, match="first close dbscan"):
        engine.update_settings(eps=None)


def test_verify_detects_wrong_core_flag():
    engine, view = load_engine(BRIDGE, 1.05, 4)
    view._get_dbscan_state().is_core[engine.store.get_site(4)] = 1
    with pytest.raises(VerificationError, match="4 should not be a core point"):
        engine.verify()


def test_changing_eps_rebuilds_once(monkeypatch):
    engine, view = load_engine(BRIDGE, 1.05, 4)
    rebuilds = count_calls(monkeypatch, maintainer, "create_state")
    engine.update_settings(eps=1.5)
    engine.insert(0)
    assert (view.count, view.is_core(4), len(rebuilds)) == (1, True, 1)


def test_update_in_dropped_clique_needs_few_searches(monkeypatch):
    engine, view = load_engine(np.random.default_rng(0).random((300, 2)), 2, 5, max_edges=100, window=300)
    searches = count_calls(monkeypatch, index_update, "_search_neighbors")
    engine.insert([0.5, 0.5])
    assert (engine.store.has_dropped_edges, view.sizes(), len(searches)) == (True, {0: 300}, 5)


@pytest.mark.parametrize(
    ("max_edges", "write"),
    [
        (1000, lambda engine: engine.insert_many([0, *range(100, 140)])),
        (1000, lambda engine: engine.update_settings(eps=0.5)),
        (3, lambda engine: engine.upsert(1.95, 3)),
    ],
)
def test_interrupted_write_is_atomic(max_edges, write):
    def describe_result(engine, view):
        return engine.keys(), view.labels().tolist(), view.get_core_mask().tolist(), view.events()

    def is_eligible(frame):
        return "dbscan" in frame.f_code.co_filename.rpartition("incluster")[2] or "tracker" in frame.f_code.co_filename

    engine, view = load_engine(BRIDGE, 1.05, 4, max_edges=max_edges)
    result_before = describe_result(engine, view)
    write(engine)
    expected_results = [result_before, describe_result(engine, view)]
    for line_count in itertools.count(0, 1 if max_edges > 3 else 3):
        engine, view = load_engine(BRIDGE, 1.05, 4, max_edges=max_edges)
        if not interrupt_at_line(line_count, lambda engine=engine: write(engine), is_eligible=is_eligible):
            break
        assert describe_result(engine, view) in expected_results
        engine.remove(0)
        engine.insert(0)
        assert view.find_difference() is None
    assert line_count > 20


def test_ids_survive_reopening(tmp_path):
    with Engine.open(tmp_path / "points.db", eps=1.05) as engine:
        view = engine.dbscan(4)
        engine.insert_many([*BRIDGE, 50])
        engine.remove(engine.insert(0))
        expected = view.labels().tolist(), view.events()
    with Engine.open(tmp_path / "points.db") as engine:
        (view,) = engine.list_views()
        assert (view.labels().tolist(), view.events()) == expected


def test_queries_and_exports_have_label_and_core_columns(tmp_path):
    engine, view = load_engine([*BRIDGE, 50], 1.05, 4)
    rows = engine.query("MATCH (p:Point) WHERE NOT p.dbscan_4_core RETURN p.key AS key, p.dbscan_4 AS id ORDER BY key")
    assert rows == [{"key": 4, "id": view.label(4)}, {"key": 9, "id": -1}]
    engine.export(tmp_path / "graph.csv")
    with next(tmp_path.glob("*nodes*")).open() as file:
        assert [int(row["dbscan_4"]) for row in csv.DictReader(file)] == view.labels().tolist()
