"""Awkward inputs for the spanning tree, with and without core distances."""

import math

import numpy as np


def sample_normal(count, dimension, seed=0):
    return np.random.default_rng(seed).normal(size=(count, dimension))


def sample_lattice(count, dimension, side):
    return np.random.default_rng(0).integers(1, side + 1, (count, dimension)).astype(float)


def sample_blobs(count, dimension, spread=0.05):
    return sample_normal(7, dimension, seed=1)[np.arange(count) % 7] + spread * sample_normal(count, dimension)


def create_ring(count):
    angles = np.arange(count) * (2 * math.pi / count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def replace_with_origins(points):
    """Replace every 150th point with the origin, which becomes the center of a star-shaped tree."""
    points[::150] = 0
    return points


def normalize_rows(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


POINT_COUNT = 700
STREAMS = {
    "normal": (sample_normal(POINT_COUNT, 2), {}),
    "sorted": (np.sort(sample_normal(POINT_COUNT, 2), axis=0), {}),
    "line": (np.arange(POINT_COUNT)[:, None] ** 2.0, {}),
    "drifting": (sample_normal(POINT_COUNT, 3).cumsum(axis=0), {}),
    "raster": (np.column_stack(np.divmod(np.arange(POINT_COUNT), 17)), {}),
    "duplicates": (sample_lattice(POINT_COUNT, 2, 14), {}),
    "many ties": (sample_lattice(POINT_COUNT, 5, 3), {}),
    "far from the origin": (sample_normal(POINT_COUNT, 2) + 1e9, {}),
    "clusters far apart": (sample_blobs(POINT_COUNT, 2, 1e-9), {}),
    "tiny": (sample_normal(POINT_COUNT, 2) * 1e-160, {}),
    "huge": (sample_normal(POINT_COUNT, 2) * 1e149, {}),
    "ring": (replace_with_origins(np.random.default_rng(0).permutation(create_ring(POINT_COUNT))), {}),
    "blobs": (sample_blobs(POINT_COUNT, 16), {}),
    "cityblock": (sample_lattice(POINT_COUNT, 3, 12), {"metric": "cityblock"}),
    "chebyshev": (sample_lattice(POINT_COUNT, 3, 30), {"metric": "chebyshev"}),
    "minkowski 1.2": (sample_normal(POINT_COUNT, 3), {"metric": "minkowski", "metric_params": {"p": 1.2}}),
    "minkowski 3": (sample_normal(POINT_COUNT, 3), {"metric": "minkowski", "metric_params": {"p": 3}}),
    "minkowski 9": (sample_normal(POINT_COUNT, 3), {"metric": "minkowski", "metric_params": {"p": 9}}),
    "minkowski 0.5": (sample_normal(POINT_COUNT, 2), {"metric": "minkowski", "metric_params": {"p": 0.5}}),
    "cosine": (sample_lattice(POINT_COUNT, 3, 9), {"metric": "cosine"}),
    "haversine": ((sample_lattice(POINT_COUNT, 2, 37) - 19) * [5, 10], {"metric": "haversine"}),
    "high-d": (sample_normal(POINT_COUNT, 60), {}),
    "high-d ties": (sample_lattice(POINT_COUNT, 24, 2) / 10, {}),
    "high-d blobs": (sample_blobs(POINT_COUNT, 40), {}),
    "high-d tight blobs": (sample_blobs(POINT_COUNT, 40, 1e-6), {}),
    "high-d near duplicates": (sample_blobs(POINT_COUNT, 40, 1e-4), {}),
    "high-d near duplicates, cosine": (sample_blobs(POINT_COUNT, 40, 1e-4), {"metric": "cosine"}),
    "high-d growing scale": (sample_normal(POINT_COUNT, 30) * 2.0 ** (np.arange(POINT_COUNT)[:, None] // 100 * 70), {}),
    "high-d star": (replace_with_origins(normalize_rows(sample_normal(POINT_COUNT, 100))), {}),
    "high-d cosine": (sample_blobs(POINT_COUNT, 50, 0.3).astype(np.float32), {"metric": "cosine"}),
    "hamming": (sample_lattice(POINT_COUNT, 12, 2), {"metric": "hamming"}),
    "scipy": (sample_lattice(POINT_COUNT, 4, 20), {"metric": "braycurtis"}),
}
