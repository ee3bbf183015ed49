"""The estimators against those of scikit-learn and SciPy, which can only fit again."""

from functools import cache, partial

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import HDBSCAN, AgglomerativeClustering
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster.sklearn import IncrementalClustering, IncrementalHDBSCAN

CLUSTER_COUNT, UPDATE_COUNT, QUERY_COUNT = 8, 1000, 10_000
SKLEARN, SCIPY = "`AgglomerativeClustering`", "SciPy's `linkage` + `fcluster`"
PEERS = {
    SKLEARN: lambda linkage, points: AgglomerativeClustering(CLUSTER_COUNT, linkage=linkage).fit_predict(points),
    SCIPY: lambda linkage, points: hierarchy.fcluster(hierarchy.linkage(points, linkage), CLUSTER_COUNT, "maxclust"),
}
READS = {"heights": lambda model: model.tree_.heights(top=3), "labels_": lambda model: model.labels_}


def fit_model(linkage, points):
    return IncrementalClustering(CLUSTER_COUNT, linkage=linkage).fit(points)


@cache
def run_peer(peer, linkage, input_name, count):
    """Return the peer's time and labels. The peer is slow, so jobs share the result."""
    (seconds,), (labels,) = time_alternately(partial(PEERS[peer], linkage, INPUTS[input_name](count)), min_seconds=0.5)
    return seconds, labels


def compare_with_peer(peer, case, incluster_time, labels):
    peer_time, expected = run_peer(peer, *case)
    assert_same_clusters(labels, expected)
    return Result(incluster_time, peer_time)


def measure_fit(peer, case, threads):
    linkage, input_name, count = case
    points = INPUTS[input_name](count)
    fit_model(linkage, points)  # Loads the kernels.
    (incluster_time,), (labels,) = time_alternately(lambda: fit_model(linkage, points).labels_, min_seconds=0.5)
    return compare_with_peer(peer, case, incluster_time, labels)


def measure_updates(read_name, case, threads):
    """Add the last `UPDATE_COUNT` points, or the last tenth of a small input, one at a time."""
    linkage, input_name, count = case
    points, start = INPUTS[input_name](count), count - min(UPDATE_COUNT, count // 10)
    model = fit_model(linkage, points[: start - 1])
    READS[read_name](model.partial_fit(points[start - 1, None]))  # Loads the kernels.
    update_times = time_each(lambda point: READS[read_name](model.partial_fit(point)), points[start:, None])
    return compare_with_peer(SKLEARN, case, update_times, model.labels_)


def measure_predict(input_name, count, threads):
    points, queries = np.split(INPUTS[input_name](count + QUERY_COUNT), [count])
    model = fit_model("ward", points)
    peer = KNeighborsClassifier(1).fit(points, model.labels_)
    model.predict(queries[:2])
    times, labels = time_alternately(partial(model.predict, queries), partial(peer.predict, queries), min_seconds=0.5)
    np.testing.assert_array_equal(*labels)
    return Result(*times)


def fit_hdbscan(estimator_class, points):
    """With `min_samples=2` no levels tie at a split, so the clusters equal scikit-learn's."""
    return estimator_class(min_cluster_size=10, min_samples=2).fit(points)


def measure_hdbscan(operation, input_name, count, threads):
    points = INPUTS[input_name](count)
    (peer_time,), (expected,) = time_alternately(lambda: fit_hdbscan(HDBSCAN, points).labels_, min_seconds=0.5)
    model = fit_hdbscan(IncrementalHDBSCAN, points[:-101]).partial_fit(points[-101, None])  # Loads the kernels.
    if operation == "fit":
        (times,), (labels,) = time_alternately(lambda: fit_hdbscan(IncrementalHDBSCAN, points).labels_, min_seconds=0.5)
    else:
        times, labels = time_each(lambda point: model.partial_fit(point).labels_, points[-100:, None]), model.labels_
    assert_same_clusters(labels, expected)
    return Result(times, peer_time)


def list_jobs():
    """The peers need 8n² bytes, except scikit-learn's single linkage, so only single linkage runs at 100k."""
    sizes = [("U2", 1000), ("U2", 20_000), ("B16", 20_000)]
    cases = [(linkage, *size) for linkage in ("ward", "average", "single") for size in sizes]
    for case in [*cases, ("single", "U2", 100_000)]:
        linkage, input_name, count = case
        title, is_headline = f"{linkage}, {input_name} {format_count(count)}", case == ("ward", "U2", 20_000)
        yield Job(f"Estimator, fit, {title}", SKLEARN, 2 if is_headline else None, partial(measure_fit, SKLEARN, case))
        if count <= 20_000:
            yield Job(f"Estimator, fit against SciPy, {title}", SCIPY, None, partial(measure_fit, SCIPY, case))
        for read_name in READS:
            target = 300 if is_headline else None
            run = partial(measure_updates, read_name, case)
            yield Job(f"Estimator, partial_fit and {read_name}, {title}", SKLEARN, target, run)
    for input_name, count in sizes:
        title = f"Estimator, predict {format_count(QUERY_COUNT)} rows, {input_name} {format_count(count)}"
        yield Job(title, "`KNeighborsClassifier(1)`", None, partial(measure_predict, input_name, count))
    for input_name, count in sizes[:2]:
        for operation in ("fit", "partial_fit and labels_"):
            title = f"HDBSCAN estimator, {operation}, {input_name} {format_count(count)}"
            yield Job(title, "scikit-learn's `HDBSCAN`", None, partial(measure_hdbscan, operation, input_name, count))
