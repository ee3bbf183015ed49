"""The view that gives stable ids to the clusters of another view."""

from collections.abc import Callable
from typing import Any

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.errors import InputError
from incluster.verification.comparison import find_partition_difference
from incluster.views.clustering import Clustering
from incluster.views.cut_names import format_column_name
from incluster.views.cuttable import CuttableView
from incluster.views.registry import create_view_spec, get_view_class
from incluster.views.tables import ViewColumn
from incluster.views.view import ViewSpec, spec_formatters


class TrackedCut(Clustering):
    """A cut of a hierarchy, the clusters of k farthest-first heads, or those of k-means, with stable ids.

    Equal points are always in one cluster, so there are fewer than `k` clusters while there are fewer distinct points.
    """

    test_arguments = (
        ("linkage", ("single",), 3, None),
        ("linkage", ("average",), None, 1.5),
        ("farthest_first", (), 3, None),
    )
    _source: CuttableView[Any] | None = None

    @staticmethod
    def validate_arguments(name: str, arguments: Any, k: Any = None, height: Any = None) -> tuple[Any, ...]:
        source_class = get_view_class(name)
        if not issubclass(source_class, CuttableView):
            raise InputError(f"the view {name!r} has no clusters to track")
        spec = create_view_spec(name, arguments, {})
        return *spec, *source_class.validate_cut(spec.arguments, k, height)

    def create_state(
        self, name: str, arguments: tuple[Any, ...], k: int | None, height: float | None
    ) -> ClusterTracker:
        # This instance shares its state with the caller's view, which can therefore be closed.
        source_class: Any = get_view_class(name)
        self._source = source = source_class(self.session, ViewSpec(name, arguments), self._get_picklable_engine)
        self._k, self._height = k, height
        self._cut: Cut[Any] = source.create_cut(k, height)
        return self.create_tracker(self._cut.create_partitioner())

    def find_difference(self) -> str | None:
        source, store = self._get_source(), self.store
        source.refresh()
        if (difference := source.find_difference() or self.find_read_difference()) or len(store) == 0:
            return difference
        k = self._k and min(self._k, store.count_sites())
        if k and self.count != k:
            return f"there are {self.count} clusters, not {k}"
        if self._cut.is_restored and self._cut.is_history_dependent:
            return None  # The rebuilt source may have resolved a tie differently, so it does not determine the labels.
        return find_partition_difference(store, self.labels(), np.asarray(source.compute_cut_labels(k, self._height)))

    def get_node_columns(self) -> dict[str, Callable[[], ViewColumn]]:
        return {format_column_name(*self.spec.arguments): lambda: ViewColumn(int, self.labels())}

    @classmethod
    def format_spec(cls, spec: ViewSpec) -> str:
        name, arguments, k, height = spec.arguments
        cut = f"k={k}" if k is not None else "" if height is None else f"height={height!r}"
        return f"{get_view_class(name).format_spec(ViewSpec(name, arguments))}.track_clusters({cut})"

    def release_state(self) -> None:
        vars(self).pop("_cut", None)
        if self._source is not None:
            self._source.release_state()
        super().release_state()

    def _get_source(self) -> CuttableView[Any]:
        assert self._source is not None
        return self._source


spec_formatters["track_clusters"] = TrackedCut.format_spec
