"""Training of the scalar quantizer on a sample of embedded points. It affects only speed, never correctness."""

import numpy as np

from incluster.metrics.norms import L1, L2, L_INF
from incluster.runtime.arrays import Float64Array2D
from incluster.spatial.quantization import (
    AXIS_STRIDE,
    BLOCK_SIZE,
    MAX_CODE_DISTANCE,
    ScalarQuantizer,
    compute_code_threshold,
)

MIN_SAMPLE_SIZE = 16
_MAX_AXES = 384
_PAIRS_PER_POINT = 4
_EXACT_DISTANCE_COST = 100
"""The cost of one axis of an exact distance, relative to scanning one byte of code."""
MEMORY_COST = 0.25
"""The cost of storing one byte of code, even if it is rarely scanned."""
_STEPS_PER_RADIUS = {L1: (4096, 1024, 256, 64), L2: (220, 120, 70, 40, 16, 6), L_INF: (48, 16, 4)}


def choose_sample_size(site_count: int) -> int:
    """Use a small sample for few sites, which are fast to search with any quantizer."""
    return min(max(site_count // 8, 256), 4096)


def train_quantizer(norm: int, sample: Float64Array2D, search_radius: float) -> tuple[float, ScalarQuantizer]:
    """Return the minimum cost per site of a radius query, estimated on random pairs of `sample`, and its quantizer."""
    rng = np.random.default_rng(0)
    center = np.median(sample[:: len(sample) // 64 + 1], axis=0)
    # A basis overfits its training points, so it is evaluated on a holdout set.
    basis, holdout = _compute_projection_basis(norm, sample[::2] - center, rng), sample[1::2]
    projected = (holdout - center) @ basis
    sources = np.tile(np.arange(len(holdout)), _PAIRS_PER_POINT)
    targets = (sources + rng.integers(1, max(len(holdout), 2), len(sources))) % len(holdout)
    differences = projected[sources] - projected[targets]
    candidates = []
    for radius_in_steps in _STEPS_PER_RADIUS[norm]:
        step_size = search_radius / radius_in_steps
        cost, code_length = _choose_code_length(norm, differences / step_size, radius_in_steps, holdout.shape[1])
        candidates.append((cost, code_length, step_size))
    cost, code_length, step_size = min(candidates)
    return cost, ScalarQuantizer(norm, center, step_size, np.ascontiguousarray(basis[:, :code_length]))


def scale_outliers_down(centered: Float64Array2D) -> Float64Array2D:
    """Scale the rows into the unit cube, so that outliers neither dominate the directions nor overflow the products."""
    magnitudes = np.abs(centered).max(axis=1, keepdims=True)
    return np.asarray(centered / np.maximum(magnitudes, max(np.median(magnitudes), 1e-300)))


def _compute_projection_basis(norm: int, centered: Float64Array2D, rng: np.random.Generator) -> Float64Array2D:
    """Return directions in descending order of dispersion, zero-padded to a multiple of `AXIS_STRIDE`."""
    dimension = centered.shape[1]
    axis_count = min(dimension, _MAX_AXES, max(len(centered), 64))
    scaled = scale_outliers_down(centered)
    basis = np.zeros((dimension, axis_count + -axis_count % AXIS_STRIDE))
    if norm == L2:
        span = np.linalg.qr(scaled.T @ (scaled @ rng.standard_normal((dimension, axis_count)))).Q
        projected = scaled @ span
        basis[:, :axis_count] = span @ np.linalg.eigh(projected.T @ projected).eigenvectors[:, ::-1]
    else:
        basis[np.argsort(-np.abs(scaled).sum(axis=0))[:axis_count], np.arange(axis_count)] = 1
    return basis


def _choose_code_length(
    norm: int, differences: Float64Array2D, radius_in_steps: int, dimension: int
) -> tuple[float, int]:
    """Return the minimum search cost per site, and the code length that achieves it."""
    wrapped = np.abs(differences.clip(-(2**30), 2**30).astype(np.int32).astype(np.int8).astype(np.int32))
    strides = wrapped.reshape(len(wrapped), -1, AXIS_STRIDE)
    if norm == L_INF:
        code_distances = np.maximum.accumulate(strides.max(axis=2), axis=1)
    else:
        factors = strides if norm == L2 else np.ones_like(strides)
        code_distances = np.einsum("psa,psa->ps", strides, factors).cumsum(axis=1)
    lengths = AXIS_STRIDE * np.arange(1, code_distances.shape[1] + 1)
    thresholds = [compute_code_threshold(norm, radius_in_steps, length) for length in lengths]
    site_pass_rates = (np.minimum(code_distances, MAX_CODE_DISTANCE) <= thresholds).mean(axis=0)
    block_scan_rates = 1 - (1 - np.append(1, site_pass_rates[:-1])) ** BLOCK_SIZE
    exact_distance_costs = site_pass_rates * (dimension + 32) * _EXACT_DISTANCE_COST
    costs = AXIS_STRIDE * block_scan_rates.cumsum() + lengths * MEMORY_COST + exact_distance_costs
    best = int(costs.argmin())
    return float(costs[best]), int(lengths[best])
