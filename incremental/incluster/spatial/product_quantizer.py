"""The quantizer of `product_codes`, and its training. Training affects only speed, never correctness."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from incluster.metrics.matrix_products import compute_median_center, sample_rows
from incluster.metrics.norms import L2
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int8Array
from incluster.runtime.integer_simd import LANE_COUNT
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.product_codes import (
    MAX_CODE_LENGTH,
    MAX_STAGE_NORM,
    STAGE_LENGTH,
    CodeRows,
    create_code_rows,
    round_points,
)
from incluster.spatial.quantization import MAX_STEPS, ScalarQuantizer, quantize_point, scale_coordinate
from incluster.spatial.quantizer_training import MEMORY_COST, scale_outliers_down

MIN_BLAS_ROWS = 8
"""Fewer points are rotated by a kernel."""

_MIN_HOLDOUT_SIZE, _MAX_HOLDOUT_SIZE = 32, 128
_SITES_PER_HOLDOUT_POINT = 32
"""A pair costs hundreds of times more in training than in a join, so a small store gets a small holdout set."""
_MIN_SITES_PER_AXIS = 12
"""With fewer sites per dimension, rotating a point costs more than it saves in a scan."""
_MIN_ANISOTROPY = 1.5
_CANDIDATE_COST = 20
"""The cost of one axis of a vectorized distance, relative to scanning one byte of code."""
_NORM_FACTORS = 0.15, 0.4, 0.8, 1.0, 1.4
"""The clipping radii to try, relative to the largest stage norm of a typical point."""


@cache_unboxing
class ProductQuantizer(NamedTuple):
    projection: ScalarQuantizer  # If its basis has no columns, the leading coordinates are used without rotation.
    code_length: int
    error_ratio: float  # The bound is tightest if the rounding errors of a pair add up to this fraction of the radius.


class TrainingResult(NamedTuple):
    """Costs are those of a radius query, per site, in scanned bytes."""

    quantizer: ProductQuantizer
    cost: float
    lossless_cost: float  # The cost if there were no rounding and no clipping.


def encode_points(quantizer: ProductQuantizer, embedded_points: Float64Array2D) -> CodeRows:
    projection, shape = quantizer.projection, (len(embedded_points), quantizer.code_length)
    if projection.basis.size and len(embedded_points) >= MIN_BLAS_ROWS:
        steps = np.empty_like(embedded_points)
        _scale_points(projection, embedded_points, steps)
        projected = steps @ projection.basis
    else:
        projected = np.zeros(shape)
        project_points(quantizer, embedded_points, projected, np.empty(0, np.int8))
    rows = create_code_rows(*shape)
    round_points(projected, quantizer.error_ratio, rows)
    return rows


@kernel(nogil=True)
def project_points(
    quantizer: ProductQuantizer, points: Float64Array2D, projected: Float64Array2D, no_code: Int8Array
) -> None:
    """Write the points in steps, without BLAS. `no_code` is an empty array."""
    if quantizer.projection.basis.size:
        for row in range(len(points)):
            quantize_point(quantizer.projection, points[row], projected[row], no_code)
    else:
        _scale_points(quantizer.projection, points, projected)


@kernel(nogil=True, inline=False)
def _scale_points(projection: ScalarQuantizer, points: Float64Array2D, steps: Float64Array2D) -> None:
    for row in range(len(points)):
        point, point_steps = points[row], steps[row]
        for axis in range(min(len(point), len(point_steps))):
            point_steps[axis] = scale_coordinate(projection, point, axis)


def train_product_quantizer(sample: Float64Array2D, search_radius: float, site_count: int) -> TrainingResult:
    """Choose the rotation, the step and the code length that minimize the cost on all pairs of a holdout set."""
    holdout_size = max(site_count // _SITES_PER_HOLDOUT_POINT, _MIN_HOLDOUT_SIZE)
    dimension, holdout_size = sample.shape[1], min(holdout_size, _MAX_HOLDOUT_SIZE, len(sample) // 2)
    center = compute_median_center(sample_rows(sample))
    holdout, basis = sample[:holdout_size] - center, np.zeros((dimension, 0))
    if site_count >= _MIN_SITES_PER_AXIS * dimension and _measure_anisotropy(holdout) >= _MIN_ANISOTROPY:
        center = _compute_trimmed_mean(sample, center)
        scaled = scale_outliers_down(sample[holdout_size:] - center)
        basis = _pad_to_stages(np.linalg.eigh(scaled.T @ scaled).eigenvectors[:, ::-1])
        holdout = (sample[:holdout_size] - center) @ basis
    else:
        center = _compute_trimmed_mean(sample[: 8 * holdout_size], center)
        holdout = _pad_to_stages(sample[:holdout_size] - center)
    stage_norms = np.linalg.norm(holdout.reshape(holdout_size, -1, STAGE_LENGTH), axis=2)
    typical_norm, candidates = float(np.median(stage_norms.max(axis=1))), []
    lengths, rows = np.arange(STAGE_LENGTH, holdout.shape[1] + 1, STAGE_LENGTH), create_code_rows(*holdout.shape)
    for factor in _NORM_FACTORS:
        step_size = min(max(factor * typical_norm / MAX_STAGE_NORM, 1e-150), 1e160)
        round_points((holdout / step_size).clip(-MAX_STEPS, MAX_STEPS), 1.0, rows)
        thresholds = (search_radius / step_size + _estimate_pair_error(lengths)) ** 2
        candidates.append((*_choose_code_length(rows.values.astype(np.float32), thresholds, dimension), step_size))
    cost, code_length, step_size = min(candidates)
    in_radii = (holdout / search_radius).clip(-MAX_STEPS, MAX_STEPS)
    lossless_cost, _ = _choose_code_length(in_radii, np.ones(len(thresholds)), dimension)
    projection = ScalarQuantizer(L2, center, step_size, np.ascontiguousarray(basis[:, :code_length]))
    error_ratio = float(np.clip(_estimate_pair_error(code_length) * step_size / search_radius, 1e-3, 1))
    return TrainingResult(ProductQuantizer(projection, code_length, error_ratio), cost, lossless_cost)


def _estimate_pair_error(axis_count: ArrayLike) -> Float64Array:
    """Return the typical sum of the rounding errors of two points, in steps."""
    return np.asarray(2 * np.sqrt(np.divide(axis_count, 12)))


def _compute_trimmed_mean(sample: Float64Array2D, median: Float64Array) -> Float64Array:
    """Return the mean of the rows that are not outliers."""
    magnitudes = np.abs(sample - median).max(axis=1)
    return np.asarray(sample[magnitudes <= 4 * np.median(magnitudes)].mean(axis=0))


def _measure_anisotropy(centered: Float64Array2D) -> float:
    """Estimate the dimension divided by the participation ratio of the covariance. It is 1 for a sphere."""
    scaled = scale_outliers_down(centered)
    scaled -= scaled.mean(axis=0)
    products = scaled @ scaled.T
    variance = products.diagonal().mean()
    return float(centered.shape[1] * products[np.triu_indices(len(products), 1)].var() / variance**2)


def _pad_to_stages(matrix: Float64Array2D) -> Float64Array2D:
    return np.pad(matrix[:, :MAX_CODE_LENGTH], [(0, 0), (0, -min(matrix.shape[1], MAX_CODE_LENGTH) % STAGE_LENGTH)])


def _choose_code_length(codes: NDArray[Any], thresholds: Float64Array, dimension: int) -> tuple[float, int]:
    """Return the minimum cost and its code length, given the maximum squared code distance after each stage."""
    row_count, pass_rates = len(codes), np.empty(len(thresholds))
    products = np.zeros((row_count, row_count), codes.dtype)
    for stage, threshold in enumerate(thresholds.tolist()):
        axes = codes[:, stage * STAGE_LENGTH : (stage + 1) * STAGE_LENGTH]
        products += axes @ axes.T
        limits = products.diagonal() / 2 - threshold / 4
        passing_count = max(int(np.count_nonzero(products >= limits + limits[:, None])) - row_count, 0)
        pass_rates[stage] = passing_count / (row_count * (row_count - 1))
    # Nearby pairs are too rare for the holdout set, so assume that their rate falls at most tenfold per stage.
    for stage in range(1, len(pass_rates)):
        pass_rates[stage] = max(pass_rates[stage], pass_rates[stage - 1] / 10)
    lengths = STAGE_LENGTH * np.arange(1, len(thresholds) + 1)
    block_scan_rates = 1 - (1 - np.append(1, pass_rates[:-1])) ** LANE_COUNT
    candidate_costs = pass_rates * (dimension + 32) * _CANDIDATE_COST
    costs = STAGE_LENGTH * block_scan_rates.cumsum() + lengths * MEMORY_COST + candidate_costs
    best = int(costs.argmin())
    return float(costs[best]), int(lengths[best])
