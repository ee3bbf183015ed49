"""`predict_one` and then `learn_one`, against River's own clusterers. They approximate, so all must find the blobs."""

from functools import partial

import numpy as np
from river import cluster
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import Job, Result, time_each
from incluster.river import StreamClusterer

WARM_UP_COUNT, SAMPLE_COUNT, BLOB_COUNT = 1200, 1000, 10
PEERS = {
    "DBSTREAM": lambda radius: cluster.DBSTREAM(clustering_threshold=2 * radius),
    "DenStream": lambda radius: cluster.DenStream(decaying_factor=0.001, epsilon=radius, n_samples_init=500),
}


def create_samples(dimension):
    """Return dicts from Gaussian blobs whose root-mean-square radius is 1, and the blob of each."""
    rng, count = np.random.default_rng(0), WARM_UP_COUNT + SAMPLE_COUNT
    blobs, centers = rng.integers(BLOB_COUNT, size=count), np.zeros((BLOB_COUNT, dimension))
    centers[:, :2] = 12 * np.column_stack(np.divmod(np.arange(BLOB_COUNT), 4))
    points = centers[blobs] + rng.normal(0, dimension**-0.5, (count, dimension))
    return [{f"x{axis}": value for axis, value in enumerate(point)} for point in points.tolist()], blobs


def time_model(model, samples, blobs):
    for x in samples[:WARM_UP_COUNT]:
        model.learn_one(x)
    labels = []
    times = time_each(lambda x: (labels.append(model.predict_one(x)), model.learn_one(x)), samples[WARM_UP_COUNT:])
    score = adjusted_rand_score(blobs[WARM_UP_COUNT:], labels)
    assert score > 0.9, f"{model} has an adjusted Rand index of {score:.2f}"
    return times


def measure_sample(peer, dimension, threads):
    samples, blobs = create_samples(dimension)
    return Result(time_model(StreamClusterer(), samples, blobs), time_model(PEERS[peer](1.5), samples, blobs).mean())


def list_jobs():
    for dimension in 2, 16:
        for peer in PEERS:
            name = f"predict and learn one sample, {BLOB_COUNT} blobs in {dimension}-d"
            yield Job(name, f"River's {peer}", None, partial(measure_sample, peer, dimension))
