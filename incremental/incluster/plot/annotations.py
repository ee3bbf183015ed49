"""Text annotations that label points with their keys."""

import re
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation

from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.store.keys import Key

PLAIN_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": "small"}
"""Prevents Matplotlib from parsing a key as mathtext or TeX."""

MAX_ANNOTATIONS = 40

_MAX_TEXT_LENGTH = 22
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# The offset in points, and the horizontal and vertical alignment, in order of preference.
_ANCHORS = [
    ((5, 4), "left", "bottom"),
    ((5, -4), "left", "top"),
    ((-5, 4), "right", "bottom"),
    ((-5, -4), "right", "top"),
]


def format_key(key: Key) -> str:
    text = _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", " ".join(str(key).split()))
    return text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 1] + "…"


def annotate_points(ax: Axes, keys: Iterable[Key], xy: Float64Array2D, zorder: float) -> None:
    """Draw each key next to its row of `xy`."""
    background = {"boxstyle": "round,pad=0.1", "color": ax.get_facecolor(), "alpha": 0.6, "linewidth": 0}
    options = {"bbox": background, "zorder": zorder, "clip_on": False, **PLAIN_TEXT_OPTIONS}
    annotations: list[_NonOverlappingAnnotation] = []
    for key, point in zip(keys, xy, strict=True):
        annotations.append(_NonOverlappingAnnotation(format_key(key), point, annotations.copy(), **options))
        ax.add_artist(annotations[-1])


class _NonOverlappingAnnotation(Annotation):
    """Uses the first anchor at which it overlaps no earlier annotation, and is omitted if there is none.

    Otherwise, "3" and "10" could read as "310". Overlap depends on figure size and zoom, so each draw tests it.
    """

    def __init__(
        self, text: str, point: Float64Array, earlier_annotations: list[_NonOverlappingAnnotation], **options: Any
    ) -> None:
        super().__init__(text, (point[0], point[1]), _ANCHORS[0][0], textcoords="offset points", **options)
        self._earlier_annotations = earlier_annotations
        self.display_bbox: Any = None

    def draw(self, renderer: RendererBase) -> None:
        occupied_bboxes = [other.display_bbox for other in self._earlier_annotations if other.display_bbox is not None]
        assert self.axes is not None
        right_margin = self.axes.bbox.x1 - self.axes.transData.transform(self.xy)[0]
        is_near_right_edge = self.get_window_extent(renderer).width > right_margin
        anchors = _ANCHORS[2:] + _ANCHORS[:2] if is_near_right_edge else _ANCHORS
        for offset, horizontal_alignment, vertical_alignment in anchors:
            self.set(position=offset, horizontalalignment=horizontal_alignment, verticalalignment=vertical_alignment)
            self.display_bbox = self.get_window_extent(renderer).padded(renderer.points_to_pixels(1))  # type: ignore[arg-type]
            if not self.display_bbox.count_overlaps(occupied_bboxes):
                return super().draw(renderer)
        self.display_bbox = None
        return None
