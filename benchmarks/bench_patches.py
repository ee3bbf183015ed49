"""Gaussian patches of very different density, in 2-d (P2) and 3-d (P3). A sparse patch is mostly isolated points."""

from functools import partial

from benchmarks import bench_centers, bench_components, bench_persistence, bench_single
from benchmarks.harness import Job
from benchmarks.inputs import INPUTS, format_count


def list_jobs():
    for input_name in ("P2", "P3"):
        for size, target in ((10_000, None), (100_000, 2)):
            run = partial(bench_components.measure_bulk, input_name, size, bench_components.label_with_kd_tree)
            title = f"components, bulk, {input_name} {format_count(size)}"
            yield Job(title, "cKDTree + connected_components", target, run)
    for size, target in ((10_000, None), (100_000, 2)):
        run = partial(bench_single.measure_bulk, "P2", size, bench_single.QUITEFASTMST)
        yield Job(f"single, bulk, P2 {format_count(size)}", bench_single.QUITEFASTMST, target, run)
    for size, target in ((10_000, None), (100_000, 1000)):
        run = partial(bench_centers.measure_updates, "P3", size, None, size // 5)
        title = f"order and Dasgupta's tree, update, P3 {format_count(size)}"
        yield Job(title, f"recompute: {bench_centers.FPSAMPLE}", target, run)
    for size, target in ((3000, None), (30_000, 2)):
        run = partial(bench_persistence.measure_bulk, INPUTS["P3"], size, 30, 2)
        yield Job(f"H2, bulk, P3 {format_count(size)}", "GUDHI", target, run)
