"""The barcode and the persistence diagram. In both, a dimension is its own color index."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from incluster.plot import style
from incluster.plot.style import COLORS, GRAY
from incluster.runtime.arrays import Float64Array2D
from incluster.runtime.formatting import format_count
from incluster.runtime.validation import validate_integer
from incluster.views.persistence import Persistence


def barcode(view: Persistence, *, top: int = 30, ax: Axes | None = None) -> Axes:
    """Draw the longest bars of each dimension. An infinite bar ends in an arrow.

    The infinite bars of dimension 0 are all equal, so they are drawn as one, labeled with their number.

    Args:
        view: A persistence view.
        top: The maximum number of bars in each dimension.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` is not a persistence view, or `top` is not a positive integer.
    """
    top = validate_integer("top", top)
    diagrams, infinity_position = _read_diagrams(view)
    ax = style.prepare_axes(ax, _format_title("Barcode", view))
    bar_counts, component_count = [*map(len, diagrams)], _count_components(diagrams)
    diagrams[0] = diagrams[0][max(component_count - 1, 0) :]
    drawn_count = sum(len(bars[:top]) for bars in diagrams)
    line_width, spacing = min(max(120 / (drawn_count + 1), 0.5), 4), 2 + drawn_count / 8
    next_y, ticks, tick_labels = 0.0, [], []
    for dim, bars in enumerate(diagrams):
        longest_bars = bars[:top]
        y = next_y + np.arange(len(longest_bars))
        segments = np.stack([np.minimum(longest_bars, infinity_position), np.column_stack([y, y])], axis=2)
        style.draw_polylines(ax, segments, dim, line_width, capstyle="butt")
        style.draw_markers(ax, segments[np.isinf(longest_bars[:, 1]), 1], dim, 7, marker=">")
        ticks.append(next_y + (len(longest_bars) - 1) / 2)
        count = bar_counts[dim]
        count_text = f"{count - len(bars) + top:,} of\n{count:,}" if len(bars) > top else format_count(count, "bar")
        tick_labels.append(f"$H_{dim}$\n{count_text}")
        next_y += len(longest_bars) + spacing
    _annotate_component_count(ax, component_count, (infinity_position, 0), "right")
    ax.set_yticks(ticks, tick_labels)
    ax.tick_params(axis="y", length=0)
    style.add_infinity_tick(ax.xaxis, infinity_position)
    ax.set(xlim=(0, infinity_position * 1.03), xlabel=style.format_axis_label("scale", view))
    ax.set_ylim(next_y - spacing / 2 - 0.5, -spacing / 2 - 0.5)
    return ax


def diagram(view: Persistence, *, ax: Axes | None = None) -> Axes:
    """Draw a marker at (birth, death) for each bar. Infinite bars lie on the dashed line.

    Args:
        view: A persistence view.
        ax: The Axes to draw on; by default, those of a new figure.

    Returns:
        The Axes.

    Raises:
        InputError: If `view` is not a persistence view.
    """
    diagrams, infinity_position = _read_diagrams(view)
    ax = style.prepare_axes(ax, _format_title("Persistence", view))
    limits = -0.04 * infinity_position, 1.07 * infinity_position
    ax.fill_between(limits, limits, limits[0], color=COLORS[GRAY], alpha=0.15, linewidth=0)
    ax.axhline(infinity_position, **style.DASHED_LINE_STYLE)
    for dim, bars in enumerate(diagrams):
        diameter = 5 * style.compute_marker_scale(len(bars) // 10)
        style.draw_markers(ax, np.minimum(bars, infinity_position), dim, diameter, alpha=0.8, label=f"$H_{dim}$")
    _annotate_component_count(ax, _count_components(diagrams), (0, infinity_position), "left")
    for handle in ax.legend(loc="lower right", frameon=False).legend_handles:
        handle.set(sizes=[36])  # type: ignore[union-attr]
    style.add_infinity_tick(ax.yaxis, infinity_position)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set(xlabel=style.format_axis_label("birth", view), ylabel=style.format_axis_label("death", view))
    return ax


def _read_diagrams(view: Persistence) -> tuple[list[Float64Array2D], float]:
    """Return the diagram of each dimension, and the axis position that represents infinity."""
    style.require_view_type(view, Persistence, "engine.persistence()")
    with view.session.lock:
        diagrams = [view.diagram(dim) for dim in range(view.max_dim + 1)]
    return diagrams, style.compute_infinity_position(np.concatenate(diagrams))


def _count_components(diagrams: list[Float64Array2D]) -> int:
    return int(np.isinf(diagrams[0][:, 1]).sum())


def _annotate_component_count(ax: Axes, count: int, xy: tuple[float, float], alignment: str) -> None:
    """Write above `xy` how many infinite bars of dimension 0 coincide there, if several do."""
    if count > 1:
        options: dict[str, Any] = {"color": COLORS[0], "fontsize": "small", "ha": alignment, "va": "bottom"}
        ax.annotate(f"× {count:,}", xy, (0, 3), textcoords="offset points", **options)


def _format_title(plot_name: str, view: Persistence) -> str:
    return plot_name if view.eps == math.inf else f"{plot_name} below ε = {style.format_distance(view.eps, view)}"
