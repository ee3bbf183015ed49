import importlib
import os
import sys
from functools import partial
from itertools import combinations

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster, futures_of, wait
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist

import incluster
from incluster import Engine, InputError, PointError, distributed
from incluster.distributed import spatial_partitioning
from incluster.distributed.shards import EngineFactory, persist_delayed


def sort_by_first_column(points):
    return points[np.argsort(points[:, 0], kind="stable")]


def create_datasets(seed, count=120):
    rng = np.random.default_rng(seed)
    grid = rng.integers(1, 13, size=(count, 2)).astype(float)
    return {
        "uniform": rng.uniform(1, 13, (count, 2)),
        "grid": grid,
        "sorted grid": sort_by_first_column(grid),
        "random walk": 40 + rng.integers(-1, 2, size=(count, 2)).cumsum(axis=0),
        "separated clusters": np.repeat(rng.uniform(1, 80, (count // 10, 2)), 10, axis=0) + rng.random((count, 2)),
    }


def assert_matches_single_engine(array, points, eps, **options):
    engine = Engine(eps, **options)
    engine.insert_many(points)
    np.testing.assert_array_equal(distributed.single_linkage(array, **options), engine.linkage("single").matrix())
    options.pop("seed", None)
    np.testing.assert_array_equal(distributed.components(array, eps, **options), engine.components().labels())


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def engine_sizes(monkeypatch):
    """Record the number of points in each engine that a task creates."""
    sizes, create_engine = [], EngineFactory.create_engine

    def record_engine_size(factory, *shards):
        sizes.append(sum(len(shard.rows) for shard in shards))
        return create_engine(factory, *shards)

    monkeypatch.setattr(EngineFactory, "create_engine", record_engine_size)
    return sizes


@pytest.mark.parametrize("dataset", create_datasets(0))
@pytest.mark.parametrize("seed", range(3))
def test_results_match_single_engine(dataset, seed):
    points = create_datasets(seed)[dataset]
    assert_matches_single_engine(da.from_array(points, chunks=(17 + 9 * seed, 1)), points, 1.1, seed=seed)


@pytest.mark.parametrize(
    ("metric", "params", "eps"),
    [
        ("cityblock", None, 2),
        ("chebyshev", None, 1.5),
        ("minkowski", {"p": 3}, 1.3),
        ("cosine", None, 1e-4),
        ("haversine", None, 120),
        ("hamming", None, 0.5),
        ("sqeuclidean", None, 2),
        (lambda u, v: abs(u[0] - v[0]) if u[1] % 3 == v[1] % 3 else np.inf, None, 1),
    ],
)
def test_results_match_single_engine_under_other_metrics(metric, params, eps):
    points = create_datasets(3, 60)["sorted grid"]
    assert_matches_single_engine(
        da.from_array(points, chunks=(13, 2)), points, eps, metric=metric, metric_params=params
    )


@pytest.mark.parametrize(
    "points", [[], [5], [0] * 9, [0, 7, 0, 7, 7, 0, 0], [10, 14, 12], np.add([0, 3, 6, 9], 1e9), [0, 1, 2, 50, 3]]
)
@pytest.mark.parametrize("chunk_size", [1, 2, 100])
def test_degenerate_inputs_match_single_engine(points, chunk_size):
    assert_matches_single_engine(da.from_array(np.array(points), chunks=chunk_size), points, 1)


def test_high_dimension_and_unknown_or_empty_chunks():
    points = np.random.default_rng(0).random((90, 24), np.float32)
    row_mask = np.arange(90) // 20 != 1
    array = da.from_array(points, chunks=(20, 24))[da.from_array(row_mask, chunks=20)]
    assert_matches_single_engine(array, points[row_mask], 1.5)
    np.testing.assert_allclose(distributed.single_linkage(array), linkage(points[row_mask]))


@pytest.mark.parametrize("run_clustering", [partial(distributed.components, eps=0.3), distributed.single_linkage])
@pytest.mark.parametrize("order_rows", [sort_by_first_column, np.asarray])
def test_distant_shards_and_points_are_pruned(run_clustering, order_rows, engine_sizes):
    points = order_rows(np.random.default_rng(0).uniform(0, (40, 1), (2000, 2)))
    run_clustering(da.from_array(points, chunks=(200, 2)))
    assert len(engine_sizes) == 10 + 9
    assert sum(engine_sizes) < 1.2 * len(points)


@pytest.mark.parametrize("value_count", [1, 3, 10_000])
def test_engine_size_is_at_most_about_two_shards(value_count, engine_sizes):
    points = np.random.default_rng(0).integers(value_count, size=(6000, 2))
    array = da.from_array(points, chunks=(1000, 2))
    assert_matches_single_engine(array, points, 100)
    distributed.farthest_first(array, 5)
    assert 1000 <= max(engine_sizes) < 2500


@pytest.mark.parametrize("dataset", create_datasets(0))
def test_farthest_first_radius_is_at_most_four_times_optimum(dataset):
    points, k = create_datasets(0, 30)[dataset], 3
    distances = cdist(points, points)
    optimal_radius = min(distances[list(heads)].min(axis=0).max() for heads in combinations(range(len(points)), k))
    heads, radii, labels, radius = distributed.farthest_first(da.from_array(points, chunks=(7, 2)), k)
    np.testing.assert_allclose(distances[heads[labels], np.arange(len(points))], distances[heads].min(axis=0))
    expected_radii = [distances[heads[index], heads[:index]].min(initial=np.inf) for index in range(k)]
    np.testing.assert_allclose(radii, expected_radii)
    assert radius == pytest.approx(distances[heads].min(axis=0).max())
    assert radius <= 4 * optimal_radius
    single_shard_result = distributed.farthest_first(da.from_array(points), k)
    np.testing.assert_equal(single_shard_result, incluster.farthest_first(points, k))


def test_duplicate_heads_are_distinct_rows():
    heads, _, labels, radius = distributed.farthest_first(da.from_array(np.array([0, 5, 0, 5]), chunks=2), 4)
    assert (sorted(heads), labels[heads].tolist(), radius) == ([0, 1, 2, 3], [0, 1, 2, 3], 0)


def test_invalid_input_error_names_cause():
    array = da.from_array(np.array([0, 1, 2, np.nan]), chunks=2)
    with pytest.raises(PointError, match="row 3: a coordinate is NaN"):
        distributed.single_linkage(array)
    with pytest.raises(InputError, match="Dask array"):
        distributed.single_linkage(np.zeros(3))
    for shape in (2, 2, 2), (4, 0):
        with pytest.raises(InputError, match="shape"):
            distributed.single_linkage(da.zeros(shape))
    with pytest.raises(InputError, match="unknown metric"):
        distributed.single_linkage(array, metric="nearness")
    with pytest.raises(InputError, match="eps"):
        distributed.components(array, None)
    with pytest.raises(InputError, match="from 1 to 4"):
        distributed.farthest_first(array, 5)


def test_components_of_shards_that_exceed_max_edges():
    points = np.append(np.arange(70), np.arange(30) + 1000)
    labels = distributed.components(da.from_array(points, chunks=50), 20, max_edges=10)
    assert labels.tolist() == [0] * 70 + [1] * 30


def test_import_error_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r"incluster\[dask\]"):
        importlib.reload(distributed)


@pytest.fixture(scope="module")
def local_cluster(tmp_path_factory):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=str(tmp_path_factory.mktemp("dask")),
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # The health check would otherwise bind a fixed port.
    ) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster, synchronous_scheduler):
    with Client(local_cluster) as client:
        yield client


@pytest.mark.parametrize("run_clustering", [partial(distributed.components, eps=2), distributed.single_linkage])
def test_result_is_correct_after_worker_crash_during_task(run_clustering, client, tmp_path):
    client_pid, crash_flag = os.getpid(), tmp_path / "crash_flag"

    def compute_distance_or_crash(u, v, crash_flag):
        """Terminate the first worker that compares the first shard with the last, which loses its results."""
        if abs(u[2] - v[2]) == 3 and os.getpid() != client_pid and os.path.exists(crash_flag):
            os.remove(crash_flag)
            os._exit(1)
        return abs(u[:2] - v[:2]).sum()

    points = np.column_stack([create_datasets(0, 40)["grid"], np.arange(40) // 10])
    options = {"metric": compute_distance_or_crash, "metric_params": {"crash_flag": str(crash_flag)}}
    engine = Engine(2, **options)
    engine.insert_many(points)
    crash_flag.touch()
    actual = run_clustering(da.from_array(points, chunks=(10, 3)), **options)
    assert not crash_flag.exists()
    expected = engine.components().labels() if actual.ndim == 1 else engine.linkage().matrix()
    np.testing.assert_array_equal(actual, expected)


def test_result_is_correct_after_loss_of_worker_with_persisted_cells(client, monkeypatch):
    lost_workers = []

    def persist_and_kill_worker(*tasks):
        persisted = persist_delayed(*tasks)
        if len(persisted) > 1 and not lost_workers:
            wait(persisted)
            lost_workers.extend(*client.who_has(futures_of(persisted[0])).values())
            client.run(os._exit, 1, workers=lost_workers[:1], on_error="ignore")
        return persisted

    monkeypatch.setattr(spatial_partitioning, "persist_delayed", persist_and_kill_worker)
    points = create_datasets(0)["grid"]
    array = da.from_array(points, chunks=(30, 2))
    assert_matches_single_engine(array, points, 1.5)
    assert lost_workers[0] not in client.nthreads()
    with dask.config.set(scheduler="synchronous"):
        heads = distributed.farthest_first(array, 4)
    np.testing.assert_equal(distributed.farthest_first(array, 4), heads)
