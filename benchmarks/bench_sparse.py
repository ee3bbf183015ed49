"""Components of sparse TF-IDF rows of real text, and of 64-bit hashes under `bit_hamming`."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import connected_components

import incluster
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import format_count
from benchmarks.real_text import load_definitions

INSERT_COUNT = 1000
COSINE_EPS = 0.4321
HASH_EPS = 4
_ROWS_PER_PRODUCT = 500


@cache
def load_tfidf_rows(stop_words):
    """Return unit rows with about 40,000 columns."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    rows = sparse.csr_array(TfidfVectorizer(stop_words=stop_words).fit_transform(load_definitions()))
    return rows[np.diff(rows.indptr) > 0].sorted_indices()


def create_hashes(count):
    """Return random hashes, of which every third is a copy of another with up to 4 bits flipped."""
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**64, size=count, dtype=np.uint64)
    flips = np.uint64(1) << rng.integers(64, size=(4, len(hashes[::3])), dtype=np.uint64)
    hashes[::3] = rng.choice(hashes, flips.shape[1]) ^ np.bitwise_or.reduce(flips * (rng.random(flips.shape) < 0.7))
    return hashes


def label_components(count, sources, targets):
    graph = sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), (count, count))
    return connected_components(graph, directed=False)[1]


def load_engine(points, eps, metric, threads):
    engine = incluster.Engine(eps, metric=metric, threads=threads)
    engine.insert_many(points)
    return engine


def label_by_product(rows, threads):
    """Multiply only the lower triangle, in blocks, which is twice as fast as the whole product."""

    def find_pairs(start):
        block = rows[: start + _ROWS_PER_PRODUCT] @ rows[start : start + _ROWS_PER_PRODUCT].T
        entries = np.flatnonzero(block.data > 1 - COSINE_EPS)
        return block.indptr.searchsorted(entries, side="right") - 1, start + block.indices[entries]

    with ThreadPoolExecutor(threads) as pool:
        pairs = np.hstack(list(pool.map(find_pairs, range(0, rows.shape[0], _ROWS_PER_PRODUCT))))
    return label_components(rows.shape[0], *pairs)


def measure_bulk(points, eps, metric, label_by_peer, threads):
    load_engine(points[:100], eps, metric, threads).components()  # This loads the kernels.
    times, labels = time_alternately(
        lambda: load_engine(points, eps, metric, threads).components().labels(),
        lambda: label_by_peer(points, threads),
        min_seconds=1.5,
    )
    assert_same_clusters(*labels)
    return Result(*times)


def measure_inserts(engine, new_points, insert_by_peer):
    """`insert_by_peer` adds a point, and returns the indices of its neighbors."""
    view = engine.components()
    initial_labels = view.labels()
    times = time_each(lambda point: view.label(engine.insert(point)), new_points)
    clusters, first_points = DisjointSet(range(len(initial_labels))), {}
    for index, label in enumerate(initial_labels.tolist()):
        clusters.merge(index, first_points.setdefault(label, index))

    def update_peer(point):
        clusters.add(index := len(clusters))
        for neighbor in insert_by_peer(point).tolist():
            clusters.merge(index, neighbor)
        return clusters[index]

    gc.collect()  # Otherwise, the peer's first collection would traverse all of `clusters`.
    peer_times = time_each(update_peer, new_points)
    assert_same_clusters(view.labels(), [clusters[index] for index in range(len(engine))])
    return Result(times[1:], peer_times[1:].mean())


def measure_text_bulk(count, stop_words, threads):
    return measure_bulk(load_tfidf_rows(stop_words)[:count], COSINE_EPS, "cosine", label_by_product, threads)


def measure_text_inserts(count, stop_words, threads):
    """The peer is given the transpose of all rows in advance, so it pays nothing to grow its matrix."""
    rows = load_tfidf_rows(stop_words)[: count + INSERT_COUNT]
    transpose, row_indices = rows.T.tocsr(), iter(range(count, rows.shape[0]))

    def insert_by_product(row):
        products = row @ transpose
        return products.indices[(products.data > 1 - COSINE_EPS) & (products.indices < next(row_indices))]

    new_rows = [rows[index : index + 1] for index in range(count, rows.shape[0])]
    return measure_inserts(load_engine(rows[:count], COSINE_EPS, "cosine", threads), new_rows, insert_by_product)


def create_faiss_index(hashes, threads):
    """Multi-index hashing is by far the fastest of FAISS's exact binary indexes here, and beats a NumPy scan."""
    import faiss

    faiss.omp_set_num_threads(threads)
    index = faiss.IndexBinaryMultiHash(64, 4, 16)
    index.add(hashes.view(np.uint8).reshape(-1, 8))
    return index


def label_by_faiss(hashes, threads):
    offsets, _, targets = create_faiss_index(hashes, threads).range_search(
        hashes.view(np.uint8).reshape(-1, 8), HASH_EPS
    )
    return label_components(len(hashes), np.arange(len(hashes)).repeat(np.diff(offsets.astype(np.int64))), targets)


def measure_hash_bulk(count, threads):
    return measure_bulk(create_hashes(count), HASH_EPS, "bit_hamming", label_by_faiss, threads)


def measure_hash_inserts(count, threads):
    hashes = create_hashes(count + 5 * INSERT_COUNT)
    index = create_faiss_index(hashes[:count], threads)

    def insert_by_faiss(value):
        code = np.frombuffer(value.to_bytes(8, "little"), np.uint8)[None]
        neighbors = index.range_search(code, HASH_EPS)[2]
        index.add(code)
        return neighbors

    engine = load_engine(hashes[:count], HASH_EPS, "bit_hamming", threads)
    return measure_inserts(engine, hashes[count:].tolist(), insert_by_faiss)


def list_jobs():
    for count in 2000, 20_000:
        target = 2 if count == 20_000 else None
        for stop_words, text in (None, "TF-IDF"), ("english", "TF-IDF without stop words"):
            name, arguments = f"{text} {format_count(count)}", (count, stop_words)
            yield Job(f"bulk, {name}", "SciPy's sparse product", target, partial(measure_text_bulk, *arguments))
            yield Job(f"insert, {name}", "SciPy's sparse product", None, partial(measure_text_inserts, *arguments))
    for count in 100_000, 1_000_000:
        name, target = f"64-bit hashes {format_count(count)}", 2 if count == 1_000_000 else None
        yield Job(f"bulk, {name}", "FAISS `IndexBinaryMultiHash`", target, partial(measure_hash_bulk, count))
        yield Job(f"insert, {name}", "FAISS `IndexBinaryMultiHash`", target, partial(measure_hash_inserts, count))
