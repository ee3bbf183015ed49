"""One durable engine for each sensor, in a pool of processes. A second run resumes where the first one stopped."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import incluster

SENSORS = ["boiler", "pump", "turbine"]
BATCH_SIZE = 100


def read_batch(sensor, offset):
    """Simulate a source that can be replayed from any offset, such as a Kafka partition."""
    rng = np.random.default_rng([SENSORS.index(sensor), offset])
    modes = rng.integers(SENSORS.index(sensor) + 2, size=(BATCH_SIZE, 1))
    return 10 * modes + rng.random((BATCH_SIZE, 2))


def consume_stream(directory, end_offset, sensor):
    """Only one process at a time can write to a file, so a stream has one owner."""
    with incluster.Engine.open(directory / f"{sensor}.db", eps=1.5, window=500, threads=1) as engine:
        components, start_offset = engine.components(), engine.offset or 0
        for offset in range(start_offset, end_offset, BATCH_SIZE):
            with engine.transaction(offset=offset + BATCH_SIZE):  # The points and the offset commit together.
                engine.insert_many(read_batch(sensor, offset))
        return f"{sensor}: read {start_offset} to {engine.offset or 0}; cluster sizes {components.sizes()}"


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[2].isdecimal():
        sys.exit(f"usage: python {sys.argv[0]} DIRECTORY READINGS")
    directory, end_offset = Path(sys.argv[1]), int(sys.argv[2])
    directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(SENSORS)) as pool:
        print(*pool.map(partial(consume_stream, directory, end_offset), SENSORS), sep="\n")
