"""Callouts that give the ids and sizes of the largest clusters."""

from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.plot.annotations import PLAIN_TEXT_OPTIONS
from incluster.plot.style import COLORS, FOREGROUND
from incluster.runtime.arrays import Float64Array2D, Int64Array

# Candidate offsets of a callout, as directions, and as distances in points from its anchor to its nearest edge.
_ANGLES, _DISTANCES = (grid.ravel() for grid in np.meshgrid(np.arange(1, 25) * np.pi / 12, [8, 16, 28, 44, 64, 90]))
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_PADDING_POINTS = 3
_SAMPLES_PER_LINE = 16
_MAX_OBSTACLES = 2_000
_COST_OF_COVERING_ALL_OBSTACLES = 5_000  # In points of distance.


def list_largest_clusters(labels: Int64Array, count: int) -> list[tuple[int, int]]:
    """Return the label and size of the `count` largest clusters, largest first, without noise and singletons."""
    ids, sizes = np.unique(labels[labels != NOISE], return_counts=True)
    return [(int(ids[index]), int(sizes[index])) for index in (-sizes).argsort(stable=True)[:count] if sizes[index] > 1]


def format_cluster(name: object, size: int) -> str:
    return f"{'' if isinstance(name, str) else '#'}{name} n={size:,}"


def add_callouts(
    ax: Axes, texts: list[str], anchors: Float64Array2D, color_indices: Int64Array, obstacles: Float64Array2D
) -> None:
    """Draw each text with a line to its anchor, so that it covers few `obstacles`. Both are in data coordinates."""
    layout = _CalloutLayout(ax, anchors, obstacles[:: len(obstacles) // _MAX_OBSTACLES + 1])
    line = {"arrowstyle": "-", "color": COLORS[FOREGROUND], "linewidth": 0.5, "shrinkA": 0, "shrinkB": 0}
    options: dict[str, Any] = {"fontsize": "x-small", "ha": "center", "va": "center", "zorder": 7, "in_layout": False}
    options = PLAIN_TEXT_OPTIONS | options
    for text, (x, y), color in zip(texts, anchors, COLORS[color_indices], strict=True):
        box = {"boxstyle": "round,pad=0.2", "facecolor": ax.get_facecolor(), "edgecolor": color, "linewidth": 1.2}
        callout = ax.annotate(text, (x, y), (0, 0), textcoords="offset points", bbox=box, arrowprops=line, **options)
        layout.callouts.append(callout)
    ax.add_artist(layout)


class _CalloutLayout(Artist):
    """Positions the callouts before each draw, since their overlaps depend on the figure's size and the zoom.

    In order, each takes the cheapest candidate position that is inside the Axes and covers no anchor, earlier callout
    or earlier line. A callout that has none is hidden. All lengths are in typographic points.
    """

    def __init__(self, ax: Axes, anchors: Float64Array2D, obstacles: Float64Array2D) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._anchors, self._obstacles = ax, anchors, obstacles
        self.callouts: list[Annotation] = []

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_point = cast(float, renderer.points_to_pixels(1))
        to_points = self._ax.transData + Affine2D().scale(1 / pixels_per_point)
        anchors, obstacles = to_points.transform(self._anchors), to_points.transform(self._obstacles)
        lower, upper = self._ax.bbox.get_points() / pixels_per_point
        occupied_points = anchors  # Also samples of the earlier lines.
        occupied_centers, occupied_half_sizes = np.zeros((2, 0, 2))
        for callout, anchor in zip(self.callouts, anchors, strict=True):
            if callout.axes is None:  # The caller removed it.
                continue
            callout.set_visible(True)
            text_size = np.array(Text.get_window_extent(callout, renderer).size)  # Without the line.
            half_size = text_size / pixels_per_point / 2 + _PADDING_POINTS
            centers = anchor + _DIRECTIONS * (_DISTANCES[:, None] + half_size)
            lines = np.linspace(anchor, centers, _SAMPLES_PER_LINE, axis=1)
            is_valid = ((lower <= centers - half_size) & (centers + half_size <= upper)).all(axis=1)
            is_valid &= _count_overlaps(centers, occupied_points, half_size) == 0
            is_valid &= _count_overlaps(centers, occupied_centers, occupied_half_sizes + half_size) == 0
            is_valid &= ~_count_overlaps(lines, occupied_centers, occupied_half_sizes).any(axis=1)
            if not (is_valid.any() and (lower <= anchor).all() and (anchor <= upper).all()):
                callout.set_visible(False)
                continue
            covered_fractions = _count_overlaps(centers, obstacles, half_size) / max(len(obstacles), 1)
            costs = _DISTANCES + _COST_OF_COVERING_ALL_OBSTACLES * covered_fractions
            best = np.where(is_valid, costs, np.inf).argmin()
            callout.set_position(centers[best] - anchor)
            occupied_points = np.vstack([occupied_points, lines[best]])
            occupied_centers = np.vstack([occupied_centers, centers[best]])
            occupied_half_sizes = np.vstack([occupied_half_sizes, half_size])


def _count_overlaps(points: NDArray[np.float64], centers: Float64Array2D, half_sizes: NDArray[np.float64]) -> Any:
    """Return, for each of `points`, how many of the rectangles with these `centers` and `half_sizes` contain it."""
    return (abs(points[..., None, :] - centers) < half_sizes).all(axis=-1).sum(axis=-1)
