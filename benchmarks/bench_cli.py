"""`incluster run`, from the start of its process to its last line, against short scripts."""

import io
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

import incluster
from benchmarks.bench_components import create_input, warm_up
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import format_count

WINDOW = 10_000
ROW_COUNT = 30_000


def run_module(threads, *arguments, **run_options):
    environment = os.environ | dict.fromkeys(("OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), str(threads))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has bytecode, as the peers do.
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, check=True, **run_options).stdout


def format_csv(points, has_text_keys=False):
    frame = pd.DataFrame(points).add_prefix("x")
    if has_text_keys:
        frame.insert(0, "name", [f"p{row}" for row in range(len(points))])
    return frame.to_csv(index=False, float_format="%.7f").encode()


def measure_file(input_name, point_count, reader, has_text_keys, threads):
    warm_up()
    points, metric, eps = create_input(input_name, point_count)
    with TemporaryDirectory() as directory:
        path = Path(directory, "points.csv")
        path.write_bytes(format_csv(points, has_text_keys))
        options = ["--eps", eps, "--metric", metric, "--threads", threads, *["--key", "name"] * has_text_keys]
        times, outputs = time_alternately(
            partial(run_module, threads, "incluster", "run", path, *options),
            partial(run_module, threads, "benchmarks.peer_script", reader, path, metric, eps),
        )
    actual, expected = (pd.read_csv(io.BytesIO(output)) for output in outputs)
    assert actual.key.equals(expected.key)
    assert_same_clusters(actual.cluster, expected.cluster)
    return Result(*times)


def measure_pipe(is_durable, threads):
    """Measure the time per row after start-up, against a Python loop over the same rows."""
    warm_up()
    eps, points = create_input("U2", WINDOW)[2], create_input("U2", ROW_COUNT)[0].round(7)
    with TemporaryDirectory() as directory:

        def time_command(row_count):
            options = ["--eps", eps, "--window", WINDOW, *["--db", Path(directory, f"{row_count}.db")] * is_durable]
            csv_bytes, start = format_csv(points[:row_count]), perf_counter()
            output = run_module(threads, "incluster", "run", "-", "--events", *options, input=csv_bytes)
            return perf_counter() - start, output.count(b"\n")

        (startup_seconds, _), (seconds, event_count) = time_command(100), time_command(ROW_COUNT)
        create_engine = partial(incluster.Engine.open, Path(directory, "loop.db")) if is_durable else incluster.Engine
        events = []
        with create_engine(eps=eps, window=WINDOW) as engine:
            engine.components().subscribe(events.append)
            loop_row_time = np.mean(time_each(engine.insert, points))
    assert event_count == len(events)
    return Result((seconds - startup_seconds) / (ROW_COUNT - 100), loop_row_time)


def list_jobs():
    for input_name, point_count, has_text_keys, has_target in (
        ("U2", 1000, False, True),
        ("U2", 100_000, False, False),
        ("U2", 10**6, False, True),
        ("U2", 10**6, True, False),
        ("E384", 20_000, False, True),
    ):
        title = f"incluster run, CSV of {input_name} {format_count(point_count)}{' with text keys' * has_text_keys}"
        peer = "tiled product" if input_name == "E384" else "cKDTree"
        for reader in "pandas", "polars":
            run = partial(measure_file, input_name, point_count, reader, has_text_keys)
            yield Job(title, f"{reader} + {peer}", 1 if has_target else None, run)
    for is_durable in False, True:
        title = f"incluster run --events{' --db' * is_durable}, a row from a pipe, U2 {format_count(WINDOW)} window"
        yield Job(title, "our own Python loop", 0.5, partial(measure_pipe, is_durable))
