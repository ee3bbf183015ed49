"""Saving the figure that `--plot` requests."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from incluster.cli.arguments import UsageError

_PANEL_INCHES, _DOTS_PER_INCH = (7, 5.5), 150


class PlotWriter:
    """Validates the path on construction, before any clustering runs. Without a path, it does nothing."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        if path is not None:
            from matplotlib.backend_bases import FigureCanvasBase

            if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
                raise UsageError(f"--plot needs the name of an image, such as clusters.png, not {path!r}")
            if not Path(path).parent.is_dir():
                raise UsageError(f"--plot: there is no directory {str(Path(path).parent)!r}")

    def save_panels(self, *panels: Callable[[Any, Any], object]) -> None:
        """Draw `panels` in one row, and save the figure. Each is called with `incluster.plot` and its Axes."""
        if self._path is not None:
            from matplotlib.figure import Figure

            from incluster import plot

            width, height = _PANEL_INCHES
            figure = Figure((width * len(panels), height), _DOTS_PER_INCH, layout="constrained")
            for panel_number, draw_panel in enumerate(panels, 1):
                draw_panel(plot, figure.add_subplot(1, len(panels), panel_number))
            figure.savefig(self._path)
