"""Colors, labels and drawing primitives for all plots. The primitives scale to hundreds of thousands of marks."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from incluster.errors import InputError
from incluster.metrics.formulas import HAVERSINE
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.views.view import View

_PALETTE = "#2f6fb5 #ee8a1d #2e9e6b #d6404e #8559b8 #1fb0c4 #c9b118 #e377b5 #8c5a3c #8dbf3c"
_DARK_PALETTE = "#14306e #a85400 #0d5c36 #8a1428 #4d1f8a #08707f #7a7008 #b3207d #553016 #4f7d12"
_LIGHT_PALETTE = "#74a9ff #ffb870 #52dba0 #ff8676 #bb8cff #5fdff0 #f0dc32 #ff54e0 #c99560 #b4e84e"
_BASE_COLOR_COUNT = len(_PALETTE.split())
COLORS = to_rgba_array(f"{_PALETTE} {_DARK_PALETTE} {_LIGHT_PALETTE} #cdd1d6 #a5abb3 #30353c".split())
"""RGBA rows, which a *color index* selects."""
NOISE_GRAY, GRAY, FOREGROUND = range(len(COLORS) - 3, len(COLORS))

DASHED_LINE_STYLE: dict[str, Any] = {"color": COLORS[FOREGROUND], "linestyle": (0, (4, 3)), "linewidth": 0.8}

FADED = 0.4
"""The `strength` of the colors of secondary marks."""

MAX_VECTOR_MARKS = 5_000
"""A larger collection is rasterized in SVG and PDF output."""

_POLYLINES_PER_PATH = 200


def require_view_type(view: object, view_types: type | tuple[type, ...], description: str) -> None:
    if not isinstance(view, view_types):
        raise InputError(f"this plot needs {description}, not {view!r:.80}")


def prepare_axes(ax: Axes | None, title: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Deferred, so that a caller that passes `ax` loads no GUI backend.

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize="small")
    ax.set_title(title, fontsize="medium")
    return ax


def format_distance(value: float, view: View) -> str:
    text = f"{value:,.0f}" if 1_000 <= value < 1e6 else f"{value:.3g}".replace("inf", "∞")
    return f"{text} km" if value < math.inf and view.store.metric.kind == HAVERSINE else text


def format_axis_label(quantity: str, view: View) -> str:
    return f"{quantity} (km)" if view.store.metric.kind == HAVERSINE else quantity


def assign_color_indices(labels: Int64Array) -> Int64Array:
    """Cycle through the palette by descending cluster size, so that the largest differ. Singletons are gray."""
    _, cluster_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    size_ranks = np.argsort(-sizes, kind="stable").argsort()
    return np.where(sizes > 1, size_ranks % _BASE_COLOR_COUNT, GRAY)[cluster_indices]


def assign_stable_color_indices(ids: Int64Array) -> Int64Array:
    """Return colors that depend only on the ids. These cannot avoid each other, so they use all three palettes."""
    return ids % NOISE_GRAY


def compute_marker_scale(mark_count: int) -> float:
    """Return a factor for marker and line widths, which decreases with `mark_count`."""
    return min(max(5 / math.sqrt(math.sqrt(mark_count + 1)) - 0.2, 0.15), 1.2)


def compute_infinity_position(values: Float64Array) -> float:
    """Return the axis position that represents infinity: slightly above the largest finite value."""
    return 1.08 * float(values.max(initial=0, where=np.isfinite(values))) or 1.0


def compute_colors(ax: Axes, color_indices: Int64Array | int, strength: Float64Array | float = 1) -> Float64Array2D:
    """Return RGBA rows, mixed with the background unless `strength` is 1. Unlike alpha, that never accumulates."""
    weights, background = np.reshape(strength, (-1, 1)), to_rgba(ax.get_facecolor(), 1)
    return np.asarray(weights * COLORS[color_indices] + (1 - weights) * background).clip(0, 1)


def draw_markers(
    ax: Axes,
    xy: Float64Array2D,
    color_indices: Int64Array | int,
    diameter: float,
    strength: Float64Array | float = 1,
    **options: Any,
) -> None:
    colors = compute_colors(ax, color_indices, strength)
    options = {"linewidths": 0, "zorder": 3, **options}
    ax.scatter(xy[:, 0], xy[:, 1], s=diameter**2, c=colors, rasterized=len(xy) > MAX_VECTOR_MARKS, **options)


def draw_polylines(
    ax: Axes,
    polylines: NDArray[np.float64],
    color_indices: Int64Array | int,
    width: float,
    strength: float = 1,
    **options: Any,
) -> None:
    """Draw `polylines`, an array of shape (count, vertices, 2).

    Matplotlib's cost is per path, so polylines of one color are joined into a few paths, separated by NaN.
    """
    nan_terminated = np.pad(polylines, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    color_indices, paths, colors = np.broadcast_to(color_indices, len(polylines)), [], []
    for color_index in np.unique(color_indices)[::-1]:
        same_color = nan_terminated[color_indices == color_index]
        for start in range(0, len(same_color), _POLYLINES_PER_PATH):
            paths.append(same_color[start : start + _POLYLINES_PER_PATH].reshape(-1, 2))
            colors.append(compute_colors(ax, color_index, strength)[0])
    is_rasterized = len(polylines) > MAX_VECTOR_MARKS
    collection = LineCollection(paths, colors=colors, linewidths=width, rasterized=is_rasterized, **options)
    ax.add_collection(collection, autolim=False)


def add_infinity_tick(axis: Axis, position: float) -> None:
    """Set the ticks of `axis`, with a last one labeled ∞ at `position`."""
    candidates = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, position)
    ticks = [tick for tick in candidates if 0 <= tick < 0.95 * position]
    axis.set_ticks([*ticks, position], [*(f"{tick:g}" for tick in ticks), "∞"])
