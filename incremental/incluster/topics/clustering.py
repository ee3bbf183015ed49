"""Stage 2: run k-means on the documents' SVD projection, and then a few Lloyd steps on the unprojected matrix.

K-means often splits a common topic instead of giving a rare one a cluster. The two halves then have nearly equal
centers, so the matrix of centers has one singular value far below the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from incluster.algorithms.kmeans import points
from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.algorithms.kmeans.seeding import choose_better_solution, fit_best_seeding
from incluster.metrics.formulas import EUCLIDEAN
from incluster.metrics.metric_space import create_metric_space
from incluster.runtime import simd
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.runtime.workers import Workers
from incluster.topics.projection import project_documents
from incluster.topics.sparse_products import multiply_counts_transposed, to_distributions

_LLOYD_STEPS = 2
"""Steps on the unprojected matrix. With many more, common topics would absorb the clusters of rare ones."""
_MIN_SINGULAR_VALUE_RATIO = 0.45
"""If a topic has no center, the smallest singular value is nearly always below this fraction of the median."""
_RESEED_FRACTION = 1 / 30
"""A center is reseeded at the mean of this fraction of an average cluster's documents."""
_MIN_LOG_VOLUME_GAIN = 0.05
"""A reseeding is accepted if it increases the log volume that the centers span by at least this much."""
_ONE_THREAD = Workers(1)


class ProjectionConfig(NamedTuple):
    samples_per_topic: int  # The sample determines the projection and the seeds.
    power_iterations: int


class DocumentClustering(NamedTuple):
    labels: Int32Array  # No cluster is empty.
    is_well_conditioned: bool


def cluster_documents(
    matrix: csr_array,
    k: int,
    init: str,
    n_init: int,
    config: ProjectionConfig,
    rng: Generator,
    previous_labels: Int32Array | None,
) -> DocumentClustering:
    """Cluster the rows of `matrix`. `previous_labels` covers its first rows, and provides a warm start."""
    sample = _sample_documents(matrix, k, config.samples_per_topic * k, rng)
    projected = project_documents(matrix, sample, k, config.power_iterations, rng)
    space = create_metric_space(EUCLIDEAN, 2.0, projected.shape[1])
    space = space._replace(coords64=projected, rank=rng.integers(2**63, size=len(projected)))
    is_sampled = np.zeros(len(projected))
    is_sampled[sample] = 1
    solver = _reseed_redundant_centers(fit_best_seeding(space, is_sampled, k, init, n_init, _ONE_THREAD))
    if previous_labels is not None:
        old_documents = projected[: len(previous_labels)]
        centers = np.array([old_documents[previous_labels == label].mean(axis=0) for label in range(k)])
        warm_solver = _reseed_redundant_centers(LloydSolver(solver.points, centers, _ONE_THREAD))
        solver = choose_better_solution(warm_solver, solver, _ONE_THREAD)
    labels = solver.clusters.label
    if len(sample) < len(projected):
        all_points = points.from_metric_space(space, np.ones(len(projected)))
        labels = LloydSolver(all_points, solver.centers, _ONE_THREAD, max_iterations=1).clusters.label
    unprojected = points.from_sparse_matrix(matrix)
    labels = LloydSolver(unprojected, np.zeros((k, matrix.shape[1])), _ONE_THREAD, labels, _LLOYD_STEPS).clusters.label
    return DocumentClustering(labels, _is_well_conditioned(solver.centers))


def score_cluster_diversity(counts: csr_array, scale: Float64Array, labels: Int32Array) -> float:
    """Return the log volume of the clusters' word distributions. It is comparable across different thresholds."""
    k = int(labels.max()) + 1
    membership = simd.create_padded_matrix(len(labels), k)
    membership[np.arange(len(labels)), labels] = scale
    sqrt_distributions = np.sqrt(to_distributions(multiply_counts_transposed(counts, membership), k))
    return _compute_log_volume(sqrt_distributions @ sqrt_distributions.T)


def _sample_documents(matrix: csr_array, k: int, size: int, rng: Generator) -> Int64Array:
    """Sample `size` documents. Those that thresholding left empty are eligible only if fewer than `k` are not."""
    candidates = np.flatnonzero(np.diff(matrix.indptr))
    candidates = candidates if len(candidates) >= k else np.arange(matrix.shape[0])
    return np.sort(rng.permutation(candidates)[:size])


def _reseed_redundant_centers(solver: LloydSolver) -> LloydSolver:
    """Move the most redundant center to the documents with the largest residuals, while that increases the volume."""
    while not _is_well_conditioned(solver.centers):
        k, sample = len(solver.centers), solver.points.coords64[solver.points.weight > 0]
        left_vectors, _, right_vectors = np.linalg.svd(solver.centers)
        residuals = sample @ right_vectors[k - 1 :].T
        scores = residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        scores *= np.sign(scores @ scores**2)  # Make the skewness positive: a rare topic is in the long tail.
        centers, seed_size = solver.centers.copy(), max(int(_RESEED_FRACTION * len(sample) / k), 1)
        seed_documents = np.argpartition(scores, -seed_size)[-seed_size:]
        centers[np.abs(left_vectors[:, -1]).argmax()] = sample[seed_documents].mean(axis=0)
        candidate = LloydSolver(solver.points, centers, _ONE_THREAD)
        if _compute_log_volume(candidate.centers) < _compute_log_volume(solver.centers) + _MIN_LOG_VOLUME_GAIN:
            break
        solver = candidate
    return solver


def _is_well_conditioned(centers: Float64Array2D) -> bool:
    values = _compute_singular_values(centers)
    return bool(values[-1] >= _MIN_SINGULAR_VALUE_RATIO * values[(len(values) - 1) // 2])


def _compute_log_volume(centers: Float64Array2D) -> float:
    return float(np.log(_compute_singular_values(centers)).sum())


def _compute_singular_values(centers: Float64Array2D) -> Float64Array:
    """Return the singular values in descending order, offset to be positive."""
    return np.linalg.svd(centers, compute_uv=False) + 1e-9
