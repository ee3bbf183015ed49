"""The peer of `incluster run`: python -m benchmarks.peer_script READER FILE METRIC EPS."""

import sys

import numpy as np

from benchmarks.bench_components import label_with_kd_tree, label_with_matrix_products


def compute_labels(frame, metric, eps):
    if frame.shape[1] < 10:
        return label_with_kd_tree(np.ascontiguousarray(frame.to_numpy(), np.float64), metric, float(eps))
    return label_with_matrix_products(np.ascontiguousarray(frame.to_numpy(), np.float32), metric, float(eps))


def cluster_with_pandas(path, metric, eps):
    import pandas as pd

    frame = pd.read_csv(path)
    keys = frame.pop("name") if "name" in frame else frame.index
    pd.DataFrame({"key": keys, "cluster": compute_labels(frame, metric, eps)}).to_csv(sys.stdout, index=False)


def cluster_with_polars(path, metric, eps):
    import polars as pl

    frame = pl.read_csv(path)
    keys = frame.drop_in_place("name") if "name" in frame else np.arange(len(frame))
    pl.DataFrame({"key": keys, "cluster": compute_labels(frame, metric, eps)}).write_csv(sys.stdout.buffer)


if __name__ == "__main__":
    {"pandas": cluster_with_pandas, "polars": cluster_with_polars}[sys.argv[1]](*sys.argv[2:])
