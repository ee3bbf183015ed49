"""From points to the whole divisive dendrogram. The peer needs `Rscript` and its cluster package."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import cdist, squareform

from benchmarks.harness import Job, Result, time_alternately
from benchmarks.inputs import INPUTS, format_count, generate_duplicates, generate_uniform
from incluster import Engine

INPUTS = INPUTS | {
    "copies": generate_duplicates,
    "outliers": lambda count: (generate_uniform(count, 64) - 0.5) * np.random.default_rng(1).lognormal(size=(count, 1)),
}

R_SCRIPT = """
file <- commandArgs(TRUE)[1]; shape <- as.integer(commandArgs(TRUE)[2:3])
x <- matrix(readBin(file, "double", prod(shape)), shape[1], byrow = TRUE)
time <- system.time(tree <- cluster::diana(x, keep.diss = FALSE, keep.data = FALSE))
writeBin(c(time[["user.self"]] + time[["sys.self"]], tree$order - 1, tree$height), file)
"""


def run_r_diana(points, timeout=None):
    """Return R's CPU time, the dendrogram's leaf order, and the heights between adjacent leaves."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "numbers")
        points.astype(np.float64).tofile(path)
        subprocess.run(["Rscript", "-e", R_SCRIPT, path, *map(str, points.shape)], check=True, timeout=timeout)
        (seconds,), order, heights = np.split(np.fromfile(path), [1, len(points) + 1])
    return seconds, order.astype(int), heights


def compute_dendrogram(points, threads):
    engine = Engine(threads=threads)
    engine.insert_many(points)
    return engine.diana().matrix()


def measure_against_r(input_name, count, threads, timeout=None):
    """If R exceeds `timeout` seconds, that counts as its time, so the ratio is a lower bound."""
    points = INPUTS[input_name](count)
    compute_dendrogram(points[:300], threads)
    (incluster_time,), (z,) = time_alternately(lambda: compute_dendrogram(points, threads), min_seconds=1)
    try:
        peer_time, order, heights = run_r_diana(points, timeout)
    except subprocess.TimeoutExpired:
        return Result(incluster_time, timeout)
    if input_name == "grid":  # Its first split is already a tie.
        np.testing.assert_allclose(z[-1, 2], heights.max())
    else:
        np.testing.assert_allclose(np.sort(z[:, 2]), np.sort(heights), rtol=1e-9)
        np.testing.assert_allclose(squareform(cophenet(z))[order[:-1], order[1:]], heights, rtol=1e-9)
    return Result(incluster_time, peer_time)


def measure_against_all_pairs(input_name, count, threads):
    """R would need days, so the baseline is the time to compute each distance once, extrapolated from 500 rows."""
    points = INPUTS[input_name](count)
    compute_dendrogram(points[:300], threads)
    (incluster_time, sample_time), (z, sample_distances) = time_alternately(
        lambda: compute_dendrogram(points, threads), lambda: cdist(points[:500], points), min_seconds=0
    )
    assert z[-1, 2] >= sample_distances.max() * (1 - 1e-9)
    return Result(incluster_time, sample_time * count / 1000)


def list_jobs():
    peer = "R's `cluster::diana`"
    yield Job("DIANA, U2 2k", peer, 2, partial(measure_against_r, "U2", 2000))
    yield Job("DIANA, U2 5k", f"{peer}, stopped unfinished", 2, partial(measure_against_r, "U2", 5000, timeout=20))
    yield Job("DIANA, U2 5k, to R's end", peer, None, partial(measure_against_r, "U2", 5000))
    for input_name in ("U2", "B16", "E384", "grid", "copies", "outliers"):
        yield Job(f"DIANA, {input_name} 1k", peer, None, partial(measure_against_r, input_name, 1000))
    larger_inputs = [(input_name, 5000) for input_name in ("B16", "E384", "grid", "copies", "outliers")]
    for input_name, count in [*larger_inputs, ("U2", 50_000), ("B16", 50_000), ("E384", 50_000)]:
        run = partial(measure_against_all_pairs, input_name, count)
        yield Job(f"DIANA, {input_name} {format_count(count)}", "`cdist` of each pair, extrapolated", None, run)
