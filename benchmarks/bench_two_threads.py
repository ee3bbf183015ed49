"""Bulk rows of the other suites, with two threads for each side. A peer that has no threads still uses one."""

import re

from benchmarks import bench_hdbscan, bench_products, bench_sparse

THREAD_COUNT = 2
JOB_PATTERNS = {
    bench_products: "^bulk|^single, bulk.*one year",
    bench_sparse: "^bulk, (TF-IDF 20?k|.*100k)",
    bench_hdbscan: "bulk, (GEO|B16|TEXT)",
}


def list_jobs():
    return [job for suite, pattern in JOB_PATTERNS.items() for job in suite.list_jobs() if re.search(pattern, job.name)]
