"""A soak test of a sliding window with the main views open: `python -m benchmarks.soak [STEPS]`.

Each step inserts a point, which updates three clusterings, reads its cluster id, and makes one other read. Ward linkage
and Cypher are read in only some steps of every 10,000, so they are both repaired and rebuilt. Each tenth of the run
ends with `verify()` and a check of the change feed's consumer, and prints a row. Times are the process's CPU time,
which includes Cypher's thread, and reduces the effect of other load on the machine.
"""

import argparse
from itertools import cycle
from time import process_time

import numpy as np
import psutil

import incluster
from benchmarks.harness import format_quantity

PUBLISHED_STEP_COUNT = 1_000_000
WINDOW = 2_500
BATCH_SIZE = 10_000
QUERY = "MATCH (p:Point {key: $key})-[:NEAR]-(q) RETURN q.hdbscan_10_samples_5 AS id, count(*) AS size"


def generate_stream():
    """Yield points from a unit square that drifts indefinitely. One point in 50 duplicates a recent one."""
    rng, center = np.random.default_rng(0), np.zeros(2)
    while True:
        centers = center + np.arange(1, BATCH_SIZE + 1)[:, None] * [2e-5, 1e-5]
        points, center = centers + rng.random((BATCH_SIZE, 2)), centers[-1]
        points[100::50] = points[3:-97:50]
        yield from points


class FeedConsumer:
    """Mirrors a clustering's labels from its change feed."""

    def __init__(self, clustering):
        self.clustering, self.labels, self.position = clustering, {}, 0

    def apply_changes(self):
        for seq, key, cluster_id in self.clustering.get_changes(self.position):
            self.position = seq
            if cluster_id is None:
                self.labels.pop(key, None)
            else:
                self.labels[key] = cluster_id


def run_soak(step_count):
    """Print the rows of a Markdown table as they are measured, and return the table."""
    engine, points = incluster.Engine(eps=0.024, window=WINDOW, threads=1), generate_stream()
    engine.insert_many([next(points) for _ in range(WINDOW)])
    components, single, ward = engine.components(), engine.linkage(), engine.linkage("ward")
    farthest_first, dasgupta, persistence = engine.farthest_first(), engine.dasgupta(), engine.persistence()
    tracked_cut, consumer = single.track_clusters(k=20), FeedConsumer(engine.hdbscan(10, 5))
    components.subscribe(lambda event: None, min_size=10)
    fast_reads = [
        lambda key: single.heights(top=3),
        lambda key: farthest_first.heads(10),
        dasgupta.parent,
        lambda key: persistence.bars(1, top=3),
        lambda key: (tracked_cut.label(key), consumer.apply_changes()),
    ]
    ward_reads = [*fast_reads, lambda key: ward.heights(top=3)] * 100
    cypher_reads = [*fast_reads[:4], lambda key: engine.query(QUERY, key=key)] * 10
    reads = cycle(fast_reads * 1_870 + ward_reads + cypher_reads)
    times = np.empty(step_count // 10)
    lines = ["| Steps | Mean | p99 | Worst | Resident memory |\n|--:|--:|--:|--:|--:|"]
    print(lines[0])
    for tenth in range(1, 11):
        for step, point, read in zip(range(len(times)), points, reads, strict=False):
            start = process_time()
            key = engine.insert(point)
            components.label(key)
            read(key)
            times[step] = process_time() - start
        engine.verify()
        consumer.apply_changes()
        assert consumer.labels == dict(zip(engine.keys(), consumer.clustering.labels().tolist(), strict=True))
        latencies = " | ".join(map(format_quantity, [times.mean(), *np.quantile(times, [0.99, 1])]))
        resident_megabytes = psutil.Process().memory_info().rss / 1e6
        lines.append(f"| {tenth * len(times):,} | {latencies} | {resident_megabytes:.1f} MB |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("steps", nargs="?", type=int, default=5_000_000)
    run_soak(parser.parse_args().steps)
