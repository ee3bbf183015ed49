"""Scatter plots of the points, with their clusters, their heads, or a representative cycle."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.plot import style
from incluster.plot.annotations import MAX_ANNOTATIONS, annotate_points
from incluster.plot.callouts import add_callouts, format_cluster, list_largest_clusters
from incluster.plot.projections import compute_convex_hull, create_projection
from incluster.plot.style import COLORS, FADED, FOREGROUND, GRAY, NOISE_GRAY
from incluster.runtime.arrays import Int64Array
from incluster.runtime.formatting import format_count
from incluster.runtime.validation import validate_integer
from incluster.store import queries
from incluster.store.keys import Key
from incluster.store.point_indices import map_sites_to_points
from incluster.store.store import Store
from incluster.views.bars import Bar
from incluster.views.clustering import Clustering
from incluster.views.dasgupta import Dasgupta
from incluster.views.farthest_first import FarthestFirst
from incluster.views.noise import mask_small_clusters
from incluster.views.persistence import Persistence
from incluster.views.view import View

MAX_DRAWN_EDGES = 1_000_000
MAX_DRAWN_BALLS = 1_000

_MAX_UNCROPPED_POINTS = 500
_MARKER_DIAMETER = 4.2
_H1_COLOR_INDEX = 1  # As in the barcode.


def clusters(
    view: View,
    k: int | None = None,
    *,
    height: float | None = None,
    min_size: int = 1,
    top: int = 10,
    names: Mapping[int, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the points, colored by cluster, over the noise in gray. For components, also draw the ε-graph.

    A cluster with a stable id has the same color in every plot.

    Args:
        view: Any view that has labels.
        k: The number of clusters, for a hierarchy or a farthest-first view.
        height: The height at which to cut a hierarchy, instead of `k`.
        min_size: The members of smaller clusters are noise.
        top: This many of the largest clusters are labeled with their ids and sizes, and the others are faded.
            With 0, none is labeled or faded.
        names: The text to show instead of a cluster's id, by id.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` has no labels, `k` and `height` do not apply to it, or `min_size` or `top` is invalid.
    """
    style.require_view_type(view, View, "a view, such as engine.components()")
    min_size, top = validate_integer("min_size", min_size), validate_integer("top", top, 0)
    with view.session.lock:
        view.refresh()
        labels, scatter = view.compute_plot_labels(k, height), _ScatterPlot(view.store)
        has_edges = view.is_graph_clustering and not view.store.has_dropped_edges
        edges = _list_edge_pairs(view.store) if has_edges else np.zeros((0, 2), np.int64)
    labels = mask_small_clusters(labels, min_size)
    is_noise = labels == NOISE
    cluster_count = len(np.unique(labels[~is_noise]))
    title = f"{format_count(int((~is_noise).sum()), 'point')} in {format_count(cluster_count, 'cluster')}"
    if view.is_graph_clustering:
        eps = queries.require_eps_graph(view.store, "clusters()").eps
        title += f" below ε = {style.format_distance(eps, view)}"
    if is_noise.any():
        title += f", and {format_count(int(is_noise.sum()), 'noise point')}"
    if len(edges) > MAX_DRAWN_EDGES:
        title += f"\n{MAX_DRAWN_EDGES:,} of {len(edges):,} edges drawn"
        edges = np.random.default_rng(0).choice(edges, MAX_DRAWN_EDGES, replace=False)
    ax, color_indices = style.prepare_axes(ax, title), _assign_cluster_colors(view, labels)
    largest_clusters = list_largest_clusters(labels, top) if len(labels) > MAX_ANNOTATIONS else []
    is_faded = ~np.isin(labels, [label for label, _ in largest_clusters]) & bool(largest_clusters)
    is_within_cluster = labels[edges[:, 0]] == labels[edges[:, 1]]
    edge_color_indices = np.where(is_within_cluster, color_indices[edges[:, 0]], GRAY)
    is_edge_faded = is_faded[edges[:, 0]]
    for is_drawn, strength, zorder in (is_edge_faded, FADED, 1.5), (~is_edge_faded, 1, 2.4):
        options = {"strength": strength, "zorder": zorder, "alpha": 0.45}
        scatter.draw_edges(ax, edges[is_drawn], edge_color_indices[is_drawn], scatter.marker_scale, **options)
    scatter.annotate_keys(ax, scatter.all_indices)
    scatter.annotate_clusters(ax, largest_clusters, names or {}, labels, color_indices)
    return scatter.draw_clusters(ax, color_indices, is_noise, is_faded)


def _assign_cluster_colors(view: View, labels: Int64Array) -> Int64Array:
    is_clustered, color_indices = labels != NOISE, np.full(len(labels), NOISE_GRAY)
    if not isinstance(view, Clustering):
        color_indices[is_clustered] = style.assign_color_indices(labels[is_clustered])
        return color_indices
    if view.is_graph_clustering:  # A graph may have many isolated points, whose colors would obscure the clusters.
        color_indices[is_clustered] = GRAY
        is_clustered = mask_small_clusters(labels, 2) != NOISE
    return np.where(is_clustered, style.assign_stable_color_indices(labels), color_indices)


def heads(view: FarthestFirst | Dasgupta, k: int, *, ax: Axes | None = None) -> Axes:
    """Draw the first `k` heads, each in a ball of the covering radius. For Dasgupta's view, also draw its tree.

    Args:
        view: A farthest-first or Dasgupta view.
        k: The number of heads.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` has another type, or `k` is out of range.
    """
    style.require_view_type(view, (FarthestFirst, Dasgupta), "engine.farthest_first() or engine.dasgupta()")
    with view.session.lock:
        view.refresh()
        scatter = _ScatterPlot(view.store)
        if not scatter.keys:
            return style.prepare_axes(ax, "0 points")
        labels, radius = view.labels(k), view.radius(k)
        if isinstance(view, Dasgupta):
            tree = view.tree()
            head_indices, edges = scatter.get_point_indices(tree)[:k], scatter.get_index_pairs(tree.edges)
        else:
            head_indices, edges = scatter.get_point_indices(view.heads(k)), scatter.get_index_pairs([])
    ax = style.prepare_axes(ax, f"{format_count(k, 'head')}, radius {style.format_distance(radius, view)}")
    color_indices, head_scale = style.assign_color_indices(labels), style.compute_marker_scale(k)
    if k <= MAX_DRAWN_BALLS:
        scatter.draw_balls(ax, head_indices, radius, labels, color_indices)
    is_cut = labels[edges[:, 0]] != labels[edges[:, 1]]
    scatter.draw_edges(ax, edges[~is_cut], color_indices[edges[~is_cut, 1]], scatter.marker_scale, alpha=0.6)
    scatter.draw_edges(ax, edges[is_cut], FOREGROUND, head_scale, zorder=4)
    head_style: dict[str, Any] = {"edgecolors": COLORS[[FOREGROUND]], "linewidths": head_scale, "zorder": 5}
    head_xy = scatter.projection.xy[head_indices]
    style.draw_markers(ax, head_xy, color_indices[head_indices], 7 * head_scale, **head_style)
    scatter.annotate_keys(ax, head_indices)
    return scatter.draw_points(ax, color_indices)


def loop(view: Persistence, bar: Bar | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the representative cycle of a 1-dimensional bar over the points.

    Args:
        view: A persistence view.
        bar: One of `view.bars(1)`; by default, the longest.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` is not a persistence view, or `bar` is not one of `view.bars(1)`.
    """
    style.require_view_type(view, Persistence, "engine.persistence()")
    with view.session.lock:
        bar = next(iter(view.bars(1, top=1)), None) if bar is None else bar
        cycle = [] if bar is None else view.cycle(bar)
        scatter = _ScatterPlot(view.store)
    if bar is None:
        return scatter.draw_points(style.prepare_axes(ax, "No loop"), GRAY)
    birth, death = style.format_distance(bar.birth, view), style.format_distance(min(bar.death, view.eps), view)
    title = f"A loop of {len(cycle):,} edges, alive from {birth} to {'at least ' * bar.truncated}{death}"
    edges = scatter.get_index_pairs(cycle)
    vertices = np.unique(edges)
    visible_indices = scatter.select_nearby_points(vertices)
    if len(visible_indices) < len(scatter.keys):
        title += f"\n{len(visible_indices):,} of {len(scatter.keys):,} points drawn"
    ax = style.prepare_axes(ax, title)
    scatter.draw_edges(ax, edges, _H1_COLOR_INDEX, 2, zorder=4)
    diameter = 4.5 * style.compute_marker_scale(len(vertices))
    style.draw_markers(ax, scatter.projection.xy[vertices], _H1_COLOR_INDEX, diameter, zorder=5)
    scatter.annotate_keys(ax, visible_indices)
    return scatter.draw_points(ax, GRAY, visible_indices)


class _ScatterPlot:
    """A 2-d projection of the live points, which are indexed as in `engine.keys()`."""

    def __init__(self, store: Store) -> None:
        self.keys, self.projection = store.list_keys(), create_projection(store)
        self.all_indices, self.marker_scale = np.arange(len(self.keys)), style.compute_marker_scale(len(self.keys))

    def get_point_indices(self, keys: Iterable[Key]) -> Int64Array:
        key_to_index = {key: index for index, key in enumerate(self.keys)}
        return np.array([key_to_index[key] for key in keys], np.int64)

    def get_index_pairs(self, edges: Iterable[tuple[Key, Key]]) -> Int64Array:
        return self.get_point_indices(key for edge in edges for key in edge).reshape(-1, 2)

    def draw_edges(
        self, ax: Axes, edges: Int64Array, color_indices: Int64Array | int, width: float, **options: Any
    ) -> None:
        segments, color_indices = self.projection.build_segments(edges, np.broadcast_to(color_indices, len(edges)))
        style.draw_polylines(ax, segments, color_indices, width, **options)

    def draw_balls(
        self, ax: Axes, center_indices: Int64Array, radius: float, labels: Int64Array, color_indices: Int64Array
    ) -> None:
        """Draw the ball around each center or, if the projection cannot represent it, its cluster's convex hull."""
        xy, polygons, edge_colors = self.projection.xy, [], []
        for center_index in center_indices:
            ball = self.projection.build_ball_polygons(xy[center_index], radius) if radius < math.inf else []
            outlines = ball or [compute_convex_hull(xy[labels == labels[center_index]])]
            ax.update_datalim(outlines[0])  # Any others are its copies across the antimeridian.
            polygons += outlines
            edge_colors += [COLORS[color_indices[center_index]]] * len(outlines)
        face_colors = [(*color[:3], 0.07) for color in edge_colors]
        collection = PolyCollection(polygons, facecolors=face_colors, edgecolors=edge_colors, linewidths=0.7)
        ax.add_collection(collection, autolim=False)

    def annotate_keys(self, ax: Axes, indices: Int64Array) -> None:
        """Label the points at `indices` with their keys, unless there are more than `MAX_ANNOTATIONS`."""
        if len(indices) <= MAX_ANNOTATIONS:
            zorder = 2.5 if len(self.keys) <= MAX_ANNOTATIONS else 6  # Below the markers, unless they would hide it.
            annotate_points(ax, [self.keys[index] for index in indices], self.projection.xy[indices], zorder)

    def select_nearby_points(self, indices: Int64Array) -> Int64Array:
        """Return the indices of the points near `indices`, if those span a small part of a large plot; else all."""
        xy = self.projection.xy
        lower, upper = xy[indices].min(axis=0), xy[indices].max(axis=0)
        half_width = 2 * (upper - lower).max()
        if len(xy) <= _MAX_UNCROPPED_POINTS or not 0 < 5 * half_width < np.ptp(xy, axis=0).max():
            return self.all_indices
        return np.flatnonzero((abs(xy - (lower + upper) / 2) <= half_width).all(axis=1))

    def annotate_clusters(
        self,
        ax: Axes,
        clusters: list[tuple[int, int]],
        names: Mapping[int, object],
        labels: Int64Array,
        color_indices: Int64Array,
    ) -> None:
        """Add a callout for each (label, size) in `clusters`, anchored at the member nearest to its median."""
        xy, anchor_indices = self.projection.xy, np.zeros(len(clusters), np.int64)
        for index, (label, _) in enumerate(clusters):
            members = np.flatnonzero(labels == label)
            anchor_indices[index] = members[abs(xy[members] - np.median(xy[members], axis=0)).sum(axis=1).argmin()]
        texts = [format_cluster(names.get(label, label), size) for label, size in clusters]
        add_callouts(ax, texts, xy[anchor_indices], color_indices[anchor_indices], xy[labels != NOISE])

    def draw_clusters(
        self, ax: Axes, color_indices: Int64Array, is_noise: NDArray[np.bool_], is_faded: NDArray[np.bool_]
    ) -> Axes:
        """Draw the points in layers: noise and faded singletons, faded clusters, and the rest on top."""
        xy, diameter = self.projection.xy, _MARKER_DIAMETER * self.marker_scale
        is_background = is_noise | (is_faded & (color_indices == GRAY))
        if is_background.any():
            style.draw_markers(ax, xy[is_background], NOISE_GRAY, diameter, zorder=1)
        if (is_drawn := is_faded & ~is_background).any():
            style.draw_markers(ax, xy[is_drawn], color_indices[is_drawn], diameter, FADED, zorder=2)
        is_drawn = ~is_noise & ~is_faded
        style.draw_markers(ax, xy[is_drawn], color_indices[is_drawn], diameter)
        self.projection.configure_axes(ax)
        return ax

    def draw_points(self, ax: Axes, color_indices: Int64Array | int, indices: Int64Array | slice = slice(None)) -> Axes:
        xy = self.projection.xy[indices]
        style.draw_markers(ax, xy, color_indices, _MARKER_DIAMETER * style.compute_marker_scale(len(xy)))
        self.projection.configure_axes(ax)
        return ax


def _list_edge_pairs(store: Store) -> Int64Array:
    """Return the ε-edges as pairs of point indices, with one point for each site: duplicates' edges coincide."""
    site_pairs = queries.list_site_edges(store)[0]
    return map_sites_to_points(store)[site_pairs[site_pairs[:, 0] < site_pairs[:, 1]]].astype(np.int64)
