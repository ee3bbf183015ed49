"""The base of the views that have `track_clusters`."""

from abc import abstractmethod
from typing import Any

from incluster.algorithms.cut import Cut
from incluster.runtime.arrays import Int64Array
from incluster.views.clustering import Clustering
from incluster.views.collection import open_view
from incluster.views.registry import create_view_spec
from incluster.views.view import View


class CuttableView[State](View[State]):
    """A view from which `k` or `height` selects a flat clustering. Either may be None."""

    @staticmethod
    @abstractmethod
    def validate_cut(arguments: tuple[Any, ...], k: Any, height: Any) -> tuple[int | None, float | None]:
        """Return `k` and `height` in canonical form, given the view's validated `arguments`, or raise `InputError`."""

    @abstractmethod
    def create_cut(self, k: int | None, height: float | None) -> Cut[Any]:
        """Return the algorithm that maintains the clustering."""

    def compute_cut_labels(self, k: int | None, height: float | None) -> Int64Array:
        """Return the labels with which `verify()` compares the tracked ones. `k` is at most the number of sites."""
        return self.compute_plot_labels(k, height)

    def _open_tracked_cut(self, k: Any, height: Any) -> Clustering:
        with self.session.lock:
            self.require_open()
            spec = create_view_spec("track_clusters", (*self.spec, k, height), {})
            clustering = open_view(self.session, spec, self._get_picklable_engine)
        assert isinstance(clustering, Clustering)
        return clustering
