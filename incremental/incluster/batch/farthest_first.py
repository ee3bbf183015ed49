"""Farthest-first traversal (Gonzalez's k-center algorithm) in one call, with options for large or sparse data."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from incluster.algorithms.farthest_first import bulk
from incluster.data_structures.adjacency import AdjacencyLists, get_edge_range
from incluster.engine import Engine
from incluster.errors import InputError, LimitError, PointError
from incluster.metrics.base import MAX_MAGNITUDE
from incluster.metrics.formulas import BIT_HAMMING, EUCLIDEAN, PYTHON_METRIC
from incluster.metrics.metric_space import MetricSpace, create_metric_space, sort_by_rank
from incluster.metrics.ranks import compute_point_ranks
from incluster.metrics.registry import MetricLike, resolve_metric
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.preloading import compile_on_demand
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.runtime.workers import Workers
from incluster.store.inputs import read_numbers, read_points
from incluster.store.keys import Key
from incluster.store.store import Store
from incluster.views.farthest_first import FarthestFirst


class Centers(NamedTuple):
    """The result of `farthest_first`. Distances are between the clustered points: after projection and merging.

    Attributes:
        heads: The row index of each head, in greedy order.
        radii: Each head's distance to the nearest earlier head; `inf` for a start row.
        labels: For each row, an index into `heads`.
        radius: The maximum distance from a point to its head.
    """

    heads: Int64Array
    radii: Float64Array
    labels: Int64Array
    radius: float


@compile_on_demand()
def farthest_first(
    X: Any,
    k: int | None = None,
    *,
    metric: MetricLike = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    start: int | Iterable[int] | None = None,
    project: int | None = None,
    extremes: bool = False,
    merge_within: float | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Centers:
    """Select heads among the rows of `X`, as `Engine.farthest_first` does.

    Their covering radius r is at most twice the optimum. `project`, `extremes` and `merge_within` weaken that bound.

    Args:
        X: The points.
        k: The number of heads; by default, all points.
        metric: As for `Engine`.
        metric_params: As for `Engine`.
        start: The row index, or indices, of the first heads.
        project: The number of principal components to project onto; a sparse matrix is not densified. If no point is
            farther than ρ from its projection, the true radius is at most √(r² + 4ρ²).
        extremes: Whether to start from both extremes of the first principal component. Then r is at most twice the
            optimum for k-1 heads.
        merge_within: A distance δ. Each point is first merged into a representative nearer than δ, and the true
            radius is below r + δ.
        seed: As for `Engine`.
        threads: As for `Engine`.

    Returns:
        The heads, their radii, a label for each row, and r.

    Raises:
        InputError: If a point or an option is invalid, `start` is combined with `extremes`, or `project` or
            `extremes` is used with a non-Euclidean metric.
        LimitError: If `merge_within` gives too many edges, or a sparse `X` is too large to densify.
    """
    X = list(X) if isinstance(X, Iterator) else X  # It is read twice.
    eps = None if merge_within is None else validate_non_negative("merge_within", merge_within, allow_zero=False)
    engine = Engine(eps, metric=metric, metric_params=metric_params, seed=seed, threads=threads)
    starts = FarthestFirst.validate_arguments(start, None)[0]
    k = None if k is None else validate_integer("k", k)
    if extremes and starts:
        raise InputError("give either start or extremes, not both: extremes selects the start rows")
    if (extremes or project is not None) and engine.store.metric.kind != EUCLIDEAN:
        raise InputError("project and extremes need the Euclidean metric; for cosine, scale the rows to length 1")
    if extremes or project is not None:
        X = _drop_zero_columns(_validate_matrix(X))
        component_count = 1 if project is None else validate_integer("project", project)
        with Workers(threads).limit_blas_threads():
            components = _compute_principal_components(X, component_count)
        X = X if project is None else components
        if extremes and len(components):
            starts = tuple(dict.fromkeys([int(components[:, 0].argmin()), int(components[:, 0].argmax())]))
    store = engine.store
    try:
        if eps is None and store.metric.kind not in (PYTHON_METRIC, BIT_HAMMING):
            X = read_points(X, store.metric, None)
            if isinstance(X, np.ndarray) and len(X) and (space := _create_space_if_distinct(store, X)):
                return _select_heads_from_rows(space, starts, k, store.workers)
        row_count = len(engine.insert_many(X))
    except LimitError as error:
        error.add_note("In farthest_first, eps is merge_within, and project reduces the columns of a sparse matrix.")
        raise
    start_rows = _validate_start_rows(starts, row_count)
    point_indices = slice(None) if eps is None or row_count == 0 else _merge_nearby_points(engine, start_rows)
    if k is None and row_count == 0:
        return Centers(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), 0.0)
    view, k = engine.farthest_first(start_rows, k), validate_integer("k", k or len(engine), maximum=len(engine))
    return Centers(np.array(view.order(), np.int64), view.radii(), view.labels(k)[point_indices], view.radius(k))


def _create_space_if_distinct(store: Store, points: Float64Array2D) -> MetricSpace | None:
    """Return a space with one site for each row, which avoids loading the store; or None if rows may be duplicates."""
    ranks = compute_point_ranks(store.seed, points)
    sorted_ranks = np.sort(ranks)
    if (sorted_ranks[1:] == sorted_ranks[:-1]).any():
        return None
    space = create_metric_space(store.metric.kind, store.metric.power, points.shape[1])
    return space._replace(coords64=points, rank=ranks)


def _select_heads_from_rows(space: MetricSpace, starts: Iterable[Key], k: int | None, workers: Workers) -> Centers:
    sites = np.arange(len(space.rank), dtype=np.int32)
    start_sites = _validate_start_rows(starts, len(sites)) or bulk.find_lowest_rank_site(space, sites)
    k = validate_integer("k", k or len(sites), maximum=len(sites))
    with workers.limit_blas_threads():
        heads, labels, radius = bulk.compute_clustering(space, sites, np.array(start_sites, np.int32), k)
    return Centers(heads.site.astype(np.int64), heads.radius, labels.astype(np.int64), radius)


def _validate_start_rows(starts: Iterable[Key], row_count: int) -> list[int]:
    return [validate_integer("start", row, minimum=0, maximum=row_count - 1) for row in starts]


def _validate_matrix(X: Any) -> Any:
    """Return `X` as a validated float64 matrix, which is sparse if `X` is."""
    from scipy import sparse

    if not bool(sparse.issparse(X)):
        return read_points(X, resolve_metric("euclidean", None), None)
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise InputError(f"expected rows of real numbers, not a sparse array of {X.dtype} with shape {X.shape}")
    if X.dtype.kind in "iu":
        _reject_inexact_integers(sparse.coo_array(X))
    entries = sparse.coo_array(X, dtype=np.float64)
    for index in np.flatnonzero(~(np.abs(entries.data) <= MAX_MAGNITUDE)):
        raise PointError(int(entries.row[index]), f"a coordinate is {entries.data[index]}")
    return entries.tocsr()


def _reject_inexact_integers(entries: Any) -> None:
    try:
        read_numbers(entries.data)
    except PointError as error:
        raise PointError(int(entries.row[error.row]), error.cause) from None


def _drop_zero_columns(matrix: Any) -> Any:
    """Drop the all-zero columns, which affect no distance and may be nearly all of a sparse matrix."""
    nonzero_columns = np.flatnonzero((matrix != 0).sum(axis=0))
    return matrix[:, nonzero_columns] if 0 < len(nonzero_columns) < matrix.shape[1] else matrix


def _compute_principal_components(matrix: Any, component_count: int) -> Float64Array2D:
    """Project the rows onto their first `component_count` principal directions, by a truncated SVD."""
    from scipy.sparse.linalg import aslinearoperator, svds

    row_count = matrix.shape[0]
    max_range = (matrix.max(axis=0) - matrix.min(axis=0)).max() if min(matrix.shape) else 0
    if max_range == 0:
        return np.zeros((row_count, 1))
    mean = matrix.mean(axis=0)
    if min(matrix.shape) <= component_count:  # Too small for ARPACK, and small enough to densify.
        centered: Any = np.asarray(matrix - mean)
        directions = np.linalg.svd(centered, full_matrices=False).Vh
    else:
        if isinstance(matrix, np.ndarray):
            centered = matrix - mean
        else:  # Centering a sparse matrix explicitly would densify it.
            repeated_mean = aslinearoperator(np.ones((row_count, 1))) @ aslinearoperator(mean[None])
            centered = aslinearoperator(matrix) - repeated_mean
        _, singular_values, directions = svds(centered / max_range, component_count, rng=0)
        directions = directions[np.argsort(-singular_values)]
    # A direction's sign is arbitrary, and must be normalized because it determines the order of the extremes.
    signs = np.sign(directions[np.arange(len(directions)), np.abs(directions).argmax(axis=1)])
    return np.asarray(centered @ (directions.T * signs))


def _merge_nearby_points(engine: Engine, start_rows: list[int]) -> Int64Array:
    """Remove all points but the representatives, and return each row's representative as an index into those.

    The representatives form a greedy ε-net. Merging entire components would not bound the distance to them.
    """
    store = engine.store
    row_sites, sites_by_rank = store.list_point_sites(), sort_by_rank(store.space, store.list_live_sites())
    start_sites = row_sites[start_rows]
    representative_sites = create_int32_array(store.site_capacity, NONE)
    representative_sites[start_sites] = start_sites
    _assign_representatives(store.graph, np.append(start_sites, sites_by_rank), representative_sites)
    site_to_row = np.zeros(store.site_capacity, np.int64)
    sites, first_rows = np.unique(row_sites, return_index=True)
    site_to_row[sites], site_to_row[start_sites] = first_rows, start_rows
    representative_rows = site_to_row[representative_sites[row_sites]]
    representative_rows[start_rows] = start_rows
    is_representative = representative_rows == np.arange(len(representative_rows))
    engine.remove_many(np.flatnonzero(~is_representative))
    return np.asarray(is_representative.cumsum()[representative_rows] - 1, np.int64)


@kernel
def _assign_representatives(graph: AdjacencyLists, sites: Int32Array, representative_sites: Int32Array) -> None:
    """In order, make each of `sites` that no other site represents the representative of its unassigned neighbors."""
    for site in sites:
        if representative_sites[site] == NONE or representative_sites[site] == site:
            representative_sites[site] = site
            for edge in get_edge_range(graph, site):
                if representative_sites[graph.target[edge]] == NONE:
                    representative_sites[graph.target[edge]] = site
