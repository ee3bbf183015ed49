"""The icicle plot of HDBSCAN's condensed tree."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.metrics.formulas import HAVERSINE
from incluster.plot import style
from incluster.plot.callouts import add_callouts, format_cluster, list_largest_clusters
from incluster.plot.style import FADED, FOREGROUND, GRAY
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.runtime.formatting import format_count
from incluster.runtime.validation import validate_integer
from incluster.views.hdbscan import CondensedTree, Hdbscan

_AXIS_WIDTH_PER_POINT = 1.1  # Leaves a gap between siblings, even if their parent lost no point.
_MAX_LINEAR_RATIO = 30
_VISIBLE_POINT_FRACTION = 0.99


def condensed_tree(view: Hdbscan, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """Draw each cluster as an icicle, whose width at each λ = 1 / distance is the size that it has left.

    The selected clusters have the colors of `clusters`, and their descendants have the same colors, faded.

    Args:
        view: An HDBSCAN view.
        top: This many of the largest selected clusters are labeled with their ids and sizes.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` is not an HDBSCAN view, or `top` is not a non-negative integer.
    """
    style.require_view_type(view, Hdbscan, "engine.hdbscan()")
    top = validate_integer("top", top, 0)
    with view.session.lock:
        if len(labels := view.labels()) == 0:
            return style.prepare_axes(ax, "0 points")
        tree = view.compute_condensed_tree()
    selected_count = int((tree.cluster_id != NOISE).sum())
    ax = style.prepare_axes(ax, f"{format_count(selected_count, 'cluster')} selected, of {len(tree.parent):,}")
    min_lambda, max_lambda, scale = _compute_lambda_axis(tree)
    centers, color_indices = _compute_centers(tree), _assign_colors(tree)
    outlines = _build_outlines(tree, centers, min_lambda, max_lambda)
    _draw_icicles(ax, tree, outlines, color_indices)
    _draw_splits(ax, tree, centers, max_lambda)
    unit = " (1/km)" if view.store.metric.kind == HAVERSINE else ""
    ax.set(yscale=scale, ylim=(max_lambda, min_lambda), ylabel=f"λ = 1 / distance{unit}")
    ax.set(xlim=(0, _AXIS_WIDTH_PER_POINT * tree.size[0]), xlabel="width in points")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    _annotate_clusters(ax, tree, list_largest_clusters(labels, top), centers)
    return ax


def _compute_lambda_axis(tree: CondensedTree) -> tuple[float, float, str]:
    """Return the limits of the λ axis, and the name of its scale.

    It covers every split, but not the last few points: nearly equal points have an arbitrarily large λ.
    """
    point_lambdas, birth_lambdas = (
        lambdas[(lambdas > 0) & (lambdas < np.inf)] for lambdas in (tree.point_lambda, tree.birth_lambda)
    )
    lambdas = np.append(point_lambdas, birth_lambdas)
    if len(lambdas) == 0:
        return 0.0, 1.0, "linear"
    min_lambda = float(lambdas.min())
    max_lambda = float(birth_lambdas.max(initial=np.quantile(lambdas, _VISIBLE_POINT_FRACTION, method="higher")))
    if max_lambda > _MAX_LINEAR_RATIO * min_lambda:
        return min_lambda / 1.5, max_lambda * 1.5, "log"
    return max(min_lambda - max_lambda / 10, 0), max_lambda * 1.05, "linear"


def _compute_centers(tree: CondensedTree) -> Float64Array:
    """Divide each cluster's interval of the x axis among its children by size, so that no two icicles overlap."""
    parents, sizes = tree.parent.tolist(), tree.size.tolist()
    child_size_sums = np.bincount(tree.parent[1:], tree.size[1:], len(parents)).tolist()
    widths, next_left = [_AXIS_WIDTH_PER_POINT * sizes[0]], [0.0]
    centers = [widths[0] / 2]
    for parent, size in zip(parents[1:], sizes[1:], strict=True):
        left, width = next_left[parent], widths[parent] * size / child_size_sums[parent]
        next_left[parent] += width
        next_left.append(left)
        widths.append(width)
        centers.append(left + width / 2)
    return np.array(centers)


def _assign_colors(tree: CondensedTree) -> Int64Array:
    """Return the color index of each cluster's selected ancestor or itself, or else gray."""
    color_indices = np.where(tree.cluster_id == NOISE, GRAY, style.assign_stable_color_indices(tree.cluster_id))
    for cluster, parent in enumerate(tree.parent[1:].tolist(), 1):
        if color_indices[cluster] == GRAY:
            color_indices[cluster] = color_indices[parent]
    return color_indices


def _build_outlines(
    tree: CondensedTree, centers: Float64Array, min_lambda: float, max_lambda: float
) -> list[Float64Array2D]:
    """Return each cluster's polygon: down its left side, with a step where each point leaves, and up its right."""
    order = np.lexsort([tree.point_lambda, tree.point_cluster])
    starts = tree.point_cluster[order].searchsorted(np.arange(len(centers) + 1))
    exit_lambdas, cumulative_weights = tree.point_lambda[order], np.append(0, tree.point_weight[order].cumsum())
    outlines = []
    for cluster, (start, end) in enumerate(pairwise(starts.tolist())):
        lambdas = np.concatenate([[tree.birth_lambda[cluster]], exit_lambdas[start:end], [tree.death_lambda[cluster]]])
        sizes = tree.size[cluster] - (cumulative_weights[start : end + 1] - cumulative_weights[start])
        half_widths, y = sizes.repeat(2) / 2, lambdas.clip(min_lambda, max_lambda).repeat(2)[1:-1]
        x = centers[cluster] + np.append(-half_widths, half_widths[::-1])
        outlines.append(np.column_stack([x, np.append(y, y[::-1])]))
    return outlines


def _draw_icicles(ax: Axes, tree: CondensedTree, outlines: list[Float64Array2D], color_indices: Int64Array) -> None:
    colors = style.compute_colors(ax, color_indices, np.where(tree.cluster_id == NOISE, FADED, 1))
    is_rasterized = len(tree.point_lambda) > style.MAX_VECTOR_MARKS
    # The edge keeps an icicle visible when it is narrower than a pixel.
    icicles = PolyCollection(
        outlines, facecolors=colors, edgecolors=colors, linewidths=0.3, rasterized=is_rasterized, snap=False
    )
    ax.add_collection(icicles, autolim=False)


def _draw_splits(ax: Axes, tree: CondensedTree, centers: Float64Array, max_lambda: float) -> None:
    """Draw a horizontal line from each cluster to its parent, in bold if it and a sibling have 1% of the points."""
    parents, y = tree.parent[1:], np.minimum(tree.birth_lambda[1:], max_lambda)
    segments = np.stack([[centers[parents], centers[1:]], [y, y]]).T
    is_large = tree.size[1:] >= tree.size[0] / 100
    is_bold = is_large & (np.bincount(parents, is_large)[parents] > 1)
    style.draw_polylines(ax, segments[~is_bold], GRAY, 0.3, zorder=0.5)
    style.draw_polylines(ax, segments[is_bold], FOREGROUND, 0.6)


def _annotate_clusters(ax: Axes, tree: CondensedTree, clusters: list[tuple[int, int]], centers: Float64Array) -> None:
    """Add a callout for each (id, size) in `clusters`, which avoids the center lines of the selected icicles."""
    ids, is_selected = np.array([cluster_id for cluster_id, _ in clusters], np.int64), tree.cluster_id != NOISE
    max_lambda, min_lambda = ax.get_ylim()
    births, deaths = np.clip([tree.birth_lambda, tree.death_lambda], min_lambda, max_lambda)
    y = np.linspace(births, deaths, 7) if ax.get_yscale() == "linear" else np.geomspace(births, deaths, 7)
    center_lines = np.stack(np.broadcast_arrays(centers[:, None], y.T), axis=2)
    anchors = center_lines[[np.argmax(tree.cluster_id == cluster_id) for cluster_id in ids], 1]
    texts, obstacles = [format_cluster(*cluster) for cluster in clusters], center_lines[is_selected].reshape(-1, 2)
    add_callouts(ax, texts, anchors, style.assign_stable_color_indices(ids), obstacles)
