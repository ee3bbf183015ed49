"""The store and its components: updates, bulk loads and memory."""

import tracemalloc
from functools import cache, partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

import incluster
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count

UPDATE_COUNT = 2000
BATCH_COUNT = 4


@cache
def create_input(input_name, point_count):
    """Return the points, the metric, and the `eps` that gives a mean degree of 10."""
    points, metric = INPUTS[input_name](point_count), "cosine" if input_name == "E384" else "euclidean"
    return points, metric, incluster.suggest_eps(points, metric=metric)


def load_engine(points, metric, eps, threads, **options):
    engine = incluster.Engine(eps, metric=metric, threads=threads, **options)
    engine.insert_many(points)
    return engine, engine.components()


@cache
def warm_up():
    """Compile or load every kernel before anything is timed."""
    for dimension in (2, 16):
        points = np.random.default_rng(0).random((9000, dimension))
        engine, _ = load_engine(points[:5000], "euclidean", 0.015 if dimension == 2 else 0.8, 1, window=6000)
        engine.components("complete")
        time_each(engine.insert, points[5000:])


def label_components(pairs, point_count):
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(point_count, point_count))
    return connected_components(graph, directed=False)[1]


def label_with_kd_tree(points, metric, eps):
    return label_components(cKDTree(points, balanced_tree=False).query_pairs(eps, output_type="ndarray"), len(points))


class MatrixProductFilter:
    """Finds neighbors by float32 matrix products, and verifies the candidates in float64."""

    def __init__(self, points, metric, eps):
        self.points, self.metric, self.eps = points, metric, eps
        rows = points if metric == "cosine" else points - points.mean(axis=0)
        if metric == "cosine":
            self.left, self.right, self.min_product = rows, rows, 1 - eps - 1e-5
        else:  # With two more columns, one product gives minus half the squared distance.
            half_squared_norms, ones = (rows**2).sum(axis=1) / 2, np.ones(len(rows))
            self.left = np.column_stack([rows, -half_squared_norms, ones]).astype(np.float32)
            self.right = np.column_stack([rows, ones, -half_squared_norms]).astype(np.float32)
            self.min_product = np.float32(-(eps**2) / 2 - 1e-6 * half_squared_norms.max())

    def are_near(self, first_indices, second_indices):
        u, v = self.points[first_indices].astype(float), self.points[second_indices].astype(float)
        if self.metric == "cosine":
            return 1 - (u * v).sum(-1) / np.sqrt((u * u).sum(-1) * (v * v).sum(-1)) < self.eps
        return np.sqrt(((u - v) ** 2).sum(-1)) < self.eps


def label_with_matrix_products(points, metric, eps):
    product_filter, candidate_blocks = MatrixProductFilter(points, metric, eps), []
    tile_size = 2048 if points.shape[1] > 100 else 512
    for row in range(0, len(points), tile_size):
        for column in range(row, len(points), tile_size):
            block = product_filter.left[row : row + tile_size] @ product_filter.right[column : column + tile_size].T
            sources, targets = np.divmod(np.flatnonzero(block > product_filter.min_product), block.shape[1])
            candidate_blocks.append(np.column_stack([sources + row, targets + column]))
    pairs = np.concatenate(candidate_blocks)
    near_pairs = [chunk[product_filter.are_near(*chunk.T)] for chunk in np.array_split(pairs, len(pairs) // 1000 + 1)]
    return label_components(np.concatenate(near_pairs), len(points))


class LinearScanPeer:
    """The peer for insertion: one matrix-vector product over the earlier points, and a union-find."""

    def __init__(self, points, metric, eps, labels):
        self.filter = MatrixProductFilter(points, metric, eps)
        self.rows = np.asfortranarray(self.filter.right) if points.shape[1] < 100 else self.filter.right
        self.sets = DisjointSet(range(len(labels)))
        _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
        for point, representative in enumerate(first_indices[inverse].tolist()):
            self.sets.merge(representative, point)

    def insert(self, index):
        candidates = np.flatnonzero(self.rows[:index] @ self.filter.left[index] > self.filter.min_product)
        self.sets.add(index)
        for neighbor in candidates[self.filter.are_near(candidates, index)].tolist():
            self.sets.merge(neighbor, index)
        return self.sets[index]


def time_updates_alternately(update, peer_update, items):
    """Apply the same `items` to incluster and the peer in alternating batches, so that noise affects both equally."""
    times, peer_times = [], []
    for batch in map(list, np.array_split(items, BATCH_COUNT)):
        times.append(time_each(update, batch))
        peer_times.append(time_each(peer_update, batch))
    return Result(np.concatenate(times), np.concatenate(peer_times).mean())


def measure_insert(input_name, point_count, threads):
    warm_up()
    update_count = min(UPDATE_COUNT, point_count)
    points, metric, eps = create_input(input_name, point_count + update_count)
    point_count = len(points) - update_count
    engine, components = load_engine(points[:point_count], metric, eps, threads)
    peer = LinearScanPeer(points, metric, eps, components.labels())
    stream = dict(zip(range(point_count, len(points)), points[point_count:], strict=True))
    result = time_updates_alternately(
        lambda index: components.label(engine.insert(stream[index])), peer.insert, np.array(list(stream), object)
    )
    assert_same_clusters(components.labels(), [peer.sets[index] for index in range(len(points))])
    return result


def measure_remove(input_name, point_count, threads):
    from incdbscan import IncrementalDBSCAN

    warm_up()
    points, metric, eps = create_input(input_name, point_count)
    engine, components = load_engine(points, metric, eps, threads)
    peer = IncrementalDBSCAN(eps=eps, min_pts=1).insert(points)

    def remove_and_read(key):
        engine.remove(key)
        components.label(point_count - 1)

    result = time_updates_alternately(
        remove_and_read, lambda key: peer.delete(points[key : key + 1]), np.arange(UPDATE_COUNT).astype(object)
    )
    assert_same_clusters(components.labels(), peer.get_cluster_labels(points[UPDATE_COUNT:]))
    return result


def measure_complete_linkage(input_name, point_count, threads):
    warm_up()
    points, metric, eps = create_input(input_name, point_count + UPDATE_COUNT)
    engines_and_views = []
    for linkage in "complete", "single":
        engine = incluster.Engine(eps, metric=metric, threads=threads)
        engine.insert_many(points[:point_count])
        engines_and_views.append((engine, engine.components(linkage)))
    insert_complete, insert_single = (
        lambda x, engine=engine, view=view: view.label(engine.insert(x)) for engine, view in engines_and_views
    )
    result = time_updates_alternately(insert_complete, insert_single, points[point_count:])
    engines_and_views[0][0].verify()
    return result


def measure_bulk(input_name, point_count, peer, threads):
    warm_up()
    arguments = create_input(input_name, point_count)
    times, labels = time_alternately(lambda: load_engine(*arguments, threads)[1].labels(), lambda: peer(*arguments))
    assert_same_clusters(*labels)
    return Result(*times)


def measure_memory(input_name, point_count, step_count, threads):
    """Measure the store's memory beyond the coordinates, after a bulk load and `step_count` window steps."""
    warm_up()
    points, metric, eps = create_input(input_name, point_count)
    tracemalloc.start()
    engine = incluster.Engine(eps, metric=metric, window=point_count, threads=threads)
    engine.insert_many(points)
    for step in range(step_count):
        engine.insert(points[step % point_count][:: -1 if step // point_count % 2 == 0 else 1])
    allocated_bytes = tracemalloc.get_traced_memory()[0] - points.nbytes
    tracemalloc.stop()
    return Result(allocated_bytes / 1e6, (200 * point_count + 32 * engine.edge_count) / 1e6, "MB")


def list_jobs():
    untargeted_cases = [(input_name, 100_000, None) for input_name in ("U3", "GEO", "U2 sorted", "walk", "grid")]
    untargeted_cases.append(("MNIST", 3000, None))

    cases = ("U2", 1000, 1), ("U2", 100_000, 10), ("U2", 10**6, 75), ("B16", 100_000, 3), ("E384", 100_000, 5)
    for input_name, point_count, target in [*cases, *untargeted_cases]:
        run = partial(measure_insert, input_name, point_count)
        yield Job(f"insert, {input_name} {format_count(point_count)}", "NumPy scan + DisjointSet", target, run)
    yield Job("remove, U2 30k", "incdbscan", 10, partial(measure_remove, "U2", 30_000))
    run = partial(measure_complete_linkage, "U2", 100_000)
    yield Job("complete linkage, insert, U2 100k", "our single linkage", 0.25, run)

    cases = ("U2", 100_000, 2), ("U2", 10**6, 2), ("B16", 100_000, 2), ("E384", 100_000, 2)
    for input_name, point_count, target in [*cases, ("U2", 1000, None), *untargeted_cases]:
        if input_name in ("B16", "E384", "MNIST"):
            peer_name, peer = "tiled matrix product", label_with_matrix_products
        else:
            peer_name, peer = "cKDTree + connected_components", label_with_kd_tree
        run = partial(measure_bulk, input_name, point_count, peer)
        yield Job(f"bulk, {input_name} {format_count(point_count)}", peer_name, target, run)

    for input_name, step_count in ("U2", 0), ("U2", 300_000), ("B16", 0), ("E384", 0):
        suffix = f" after {format_count(step_count)} window steps" if step_count else ""
        run = partial(measure_memory, input_name, 100_000, step_count)
        yield Job(f"memory, {input_name} 100k{suffix}", "200 B a point + 32 B an edge", 1, run)
