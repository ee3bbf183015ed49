"""The dendrogram plot. Nodes are numbered as in SciPy's linkage matrix: the leaves, then the merges."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from incluster.plot import style
from incluster.plot.annotations import MAX_ANNOTATIONS, PLAIN_TEXT_OPTIONS, format_key
from incluster.plot.callouts import format_cluster, list_largest_clusters
from incluster.plot.style import FADED, FOREGROUND
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.runtime.formatting import format_count
from incluster.store.keys import Key
from incluster.views.hierarchy import Hierarchy

_MAX_UNFADED_LEAVES = 150
_BOLD_SIZE_FRACTION, _BOLD_MERGE_COUNT = 0.01, 10
_BOLD_LINE_WIDTH = 1.1
_MIN_LABELED_SIZE_FRACTION = 0.03  # So that the labels of adjacent clusters do not overlap.


def dendrogram(view: Hierarchy, k: int | None = None, *, height: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw every merge, with the leaves in SciPy's order. In a large tree, the small subtrees are faded.

    Args:
        view: A hierarchy.
        k: If given, draw the cut line that leaves `k` clusters, and color them.
        height: If given instead of `k`, cut at this height.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` is not a hierarchy, or `view.labels` rejects `k` or `height`.
    """
    style.require_view_type(view, Hierarchy, "a hierarchy, such as engine.linkage()")
    with view.session.lock:
        z, keys = view.matrix(), view.store.list_keys()
        if not keys:
            return style.prepare_axes(ax, "0 points")
        labels = None if k is None and height is None else view.labels(k, height=height)
    leaf_count, children, node_sizes = len(keys), z[:, :2].astype(np.int64), _compute_node_sizes(z)
    max_y = style.compute_infinity_position(np.append(z[:, 2], height or 0))
    first_leaf_x, x = _compute_layout(children, node_sizes)
    y = np.append(np.zeros(leaf_count), np.minimum(z[:, 2], max_y))
    leaf_order = first_leaf_x[:leaf_count].argsort()
    color_indices = np.full(len(x), FOREGROUND)
    is_bold = _select_bold_nodes(children, node_sizes)
    link_start_y = y.copy()  # Where the U-shaped link of each node's parent starts.

    title = format_count(leaf_count, "point")
    if labels is not None:
        title += f" in {format_count(int(labels.max()) + 1, 'cluster')}"
    ax = style.prepare_axes(ax, title)

    if labels is not None:
        cut_y = min(height or 0, max_y) if k is None else _compute_cut_height(y[leaf_count:], k, max_y)
        ax.axhline(cut_y, **style.DASHED_LINE_STYLE)
        first_leaves, last_leaves = leaf_order[first_leaf_x], leaf_order[first_leaf_x + node_sizes - 1]
        is_within_cluster = labels[first_leaves] == labels[last_leaves]
        color_indices = np.where(is_within_cluster, style.assign_color_indices(labels)[first_leaves], FOREGROUND)
        # Extend each cluster's color up to the cut line, since foreground lines would obscure small clusters.
        parents = np.full(len(x), len(x))
        parents[children] = np.arange(leaf_count, len(x))[:, None]
        roots = np.flatnonzero(is_within_cluster & ~np.append(is_within_cluster, False)[parents])
        link_start_y[roots] = np.minimum(np.maximum(cut_y, y[roots]), np.append(y, max_y)[parents[roots]])
        root_lines = np.stack([x[[roots, roots]], [y[roots], link_start_y[roots]]]).T
        is_root_bold = is_bold[roots]
        _draw_faded_lines(ax, root_lines[~is_root_bold], color_indices[roots[~is_root_bold]], leaf_count)
        style.draw_polylines(ax, root_lines[is_root_bold], color_indices[roots[is_root_bold]], _BOLD_LINE_WIDTH)

    (left, right), merge_y = children.T, y[leaf_count:]
    links = np.stack([x[[left, left, right, right]], [link_start_y[left], merge_y, merge_y, link_start_y[right]]]).T
    _draw_links(ax, links, color_indices[leaf_count:], is_bold[children], x[leaf_count:])
    if np.isinf(z[:, 2]).any():
        style.add_infinity_tick(ax.yaxis, max_y)
    _configure_leaf_axis(ax, keys, leaf_order)
    if labels is not None and leaf_count > MAX_ANNOTATIONS:
        _label_cluster_spans(ax, labels[leaf_order])
    ax.set(ylim=(-max_y / 100, max_y * 1.02), ylabel=style.format_axis_label("height", view))
    return ax


def _configure_leaf_axis(ax: Axes, keys: list[Key], leaf_order: Int64Array) -> None:
    leaf_count = len(keys)
    tick_labels = [format_key(keys[leaf]) for leaf in leaf_order] if leaf_count <= MAX_ANNOTATIONS else []
    rotation = 90 if any(len(label) > 2 for label in tick_labels) else 0
    ax.set_xticks(range(len(tick_labels)), tick_labels, rotation=rotation, **PLAIN_TEXT_OPTIONS)
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    margin = 0.5 + leaf_count / 100
    ax.set_xlim(-margin, leaf_count - 1 + margin)


def _label_cluster_spans(ax: Axes, leaf_labels: Int64Array) -> None:
    """Put the id and size of each wide cluster below its leaves. `leaf_labels` is in the order of the x axis."""
    min_size = _MIN_LABELED_SIZE_FRACTION * len(leaf_labels)
    clusters = [
        (label, size) for label, size in list_largest_clusters(leaf_labels, MAX_ANNOTATIONS) if size >= min_size
    ]
    centers = [np.flatnonzero(leaf_labels == label).mean() for label, _ in clusters]
    ax.set_xticks(centers, [format_cluster(*cluster) for cluster in clusters], rotation=90, fontsize="x-small")


def _select_bold_nodes(children: Int64Array, node_sizes: Int64Array) -> NDArray[np.bool_]:
    """Select the large subtrees, and the children of the last merges, which include the outliers."""
    leaf_count = len(children) + 1
    is_bold = (node_sizes > _BOLD_SIZE_FRACTION * leaf_count) | (leaf_count <= _MAX_UNFADED_LEAVES)
    is_bold[children[-_BOLD_MERGE_COUNT:]] = True
    return is_bold


def _draw_links(
    ax: Axes, links: NDArray[np.float64], color_indices: Int64Array, is_bold: NDArray[np.bool_], merge_x: Float64Array
) -> None:
    """Draw the U-shaped `links`. `is_bold` has a column for the left and the right child, which meet at `merge_x`."""
    is_link_bold = is_bold.all(axis=1)
    _draw_faded_lines(ax, links[~is_link_bold], color_indices[~is_link_bold], len(links) + 1)
    style.draw_polylines(ax, links[is_link_bold], color_indices[is_link_bold], _BOLD_LINE_WIDTH)
    rows, sides = np.nonzero(is_bold & ~is_link_bold[:, None])
    half_links = links[rows[:, None], np.array([[0, 1, 1], [3, 2, 2]])[sides]]
    half_links[:, 2, 0] = merge_x[rows]
    # Snapping to pixels would break up the short steps of a subtree that grows by one leaf at a time.
    style.draw_polylines(ax, half_links, color_indices[rows], _BOLD_LINE_WIDTH, snap=False, capstyle="round")


def _draw_faded_lines(ax: Axes, polylines: NDArray[np.float64], color_indices: Int64Array, leaf_count: int) -> None:
    """Draw lines so thin that, even where they merge into an area, their density shows."""
    width = min(max(300 / leaf_count, 0.2), 0.8)
    style.draw_polylines(ax, polylines, color_indices, width, FADED, zorder=1, snap=False)


def _compute_node_sizes(z: Float64Array2D) -> Int64Array:
    return np.append(np.ones(len(z) + 1), z[:, 3]).astype(np.int64)


def _compute_layout(children: Int64Array, node_sizes: Int64Array) -> tuple[Int64Array, Float64Array]:
    """Return, for each node, the x coordinate of its first leaf and its own."""
    merges, sizes = list(enumerate(children.tolist(), len(children) + 1)), node_sizes.tolist()
    first_leaf_x = [0] * len(sizes)
    for parent, (left, right) in reversed(merges):
        first_leaf_x[left], first_leaf_x[right] = first_leaf_x[parent], first_leaf_x[parent] + sizes[left]
    if len(children) >= _MAX_UNFADED_LEAVES:  # Centered on its leaves, a subtree barely moves when it gains a few.
        return np.array(first_leaf_x), first_leaf_x + (node_sizes - 1) / 2
    x: list[float] = list(first_leaf_x)
    for parent, (left, right) in merges:
        x[parent] = (x[left] + x[right]) / 2
    return np.array(first_leaf_x), np.array(x, np.float64)


def _compute_cut_height(heights: Float64Array, k: int, max_height: float) -> float:
    """Return the midpoint between the height of the merge that leaves `k` clusters and that of the next merge."""
    return float(np.concatenate([[max_height], heights[::-1], [0]])[k - 1 : k + 1].mean())
