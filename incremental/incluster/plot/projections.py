"""Projections of points, edges and metric balls onto the two axes of a plot."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from incluster.metrics.base import Metric, Points
from incluster.metrics.formulas import CHEBYSHEV, COSINE, EARTH_RADIUS_KM, EUCLIDEAN, HAVERSINE, MANHATTAN, MINKOWSKI
from incluster.metrics.python_metrics import RowIndexMetric
from incluster.plot import style
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.store import queries
from incluster.store.store import Store

_NORM_METRICS = EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI
_ANGLES = np.linspace(0, 2 * np.pi, 129)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_PCA_SAMPLE_SIZE, _LANDMARK_COUNT = 1_000, 32


def create_projection(store: Store) -> Projection:
    metric, sites = store.metric, store.list_point_sites()
    if len(sites) and store.point_format != "dense":
        return LandmarkMDSProjection(metric, store.get_site_points(sites))
    points = queries.copy_site_points(store, sites)
    if len(points) == 0:
        return Projection(metric, np.zeros((0, 2)))
    if metric.kind == HAVERSINE:
        return EquirectangularProjection(metric, points)
    if points.ndim == 1 or isinstance(metric, RowIndexMetric):
        return LandmarkMDSProjection(metric, points)
    return {1: StripProjection, 2: Projection}.get(points.shape[1], PCAProjection)(metric, points)


class Projection:
    """The identity projection, for 2-d points. `xy` is aligned with `engine.keys()`."""

    def __init__(self, metric: Metric, points: Points) -> None:
        self.metric = metric
        self.xy = self.project_points(points)

    def project_points(self, points: Points) -> Float64Array2D:
        return points

    def build_segments(self, edges: Int64Array, color_indices: Int64Array) -> tuple[NDArray[np.float64], Int64Array]:
        """Return the line segments of `edges`, which are pairs of point indices, and the color index of each."""
        return self.xy[edges], color_indices

    def build_ball_polygons(self, center: Float64Array, radius: float) -> list[Float64Array2D]:
        """Return the polygons of the projected ball, or an empty list if this projection cannot represent it."""
        if self.metric.kind not in _NORM_METRICS:
            return []
        unit_square = _UNIT_CIRCLE / abs(_UNIT_CIRCLE).max(axis=1, keepdims=True)  # Prevents overflow in the norm.
        return [center + radius * unit_square / np.linalg.norm(unit_square, self.metric.power, axis=1, keepdims=True)]

    def configure_axes(self, ax: Axes) -> None:
        ax.set_aspect("equal", adjustable="datalim")


class StripProjection(Projection):
    """For 1-d points. The y coordinate is the insertion order, so that markers do not overlap."""

    def project_points(self, points: Points) -> Float64Array2D:
        return np.column_stack([points, np.arange(len(points))])

    def build_ball_polygons(self, center: Float64Array, radius: float) -> list[Float64Array2D]:
        if self.metric.kind not in _NORM_METRICS:
            return []
        left, right, top = center[0] - radius, center[0] + radius, len(self.xy) - 0.5
        return [np.array([[left, -0.5], [right, -0.5], [right, top], [left, top]])]

    def configure_axes(self, ax: Axes) -> None:
        ax.set_ylabel("insertion order")
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))


class PCAProjection(Projection):
    """Projects onto the first two principal components of a sample of the points."""

    def __init__(self, metric: Metric, points: Points) -> None:
        self.metric = metric
        sample = self._normalize_points(_sample_points(points, _PCA_SAMPLE_SIZE))
        self._mean = sample.mean(axis=0)
        self._components = np.zeros((2, points.shape[1]))
        self._components[: len(sample)] = np.linalg.svd(sample - self._mean, full_matrices=False).Vh[:2]
        # A component's sign is arbitrary, and must be normalized so that a write cannot mirror the plot.
        self._components *= np.sign(self._components[[0, 1], abs(self._components).argmax(axis=1)])[:, None]
        super().__init__(metric, points)

    def _normalize_points(self, points: Points) -> Points:
        return points / np.linalg.norm(points, axis=1, keepdims=True) if self.metric.kind == COSINE else points

    def project_points(self, points: Points) -> Float64Array2D:
        return np.asarray((self._normalize_points(points) - self._mean) @ self._components.T)

    def build_ball_polygons(self, center: Float64Array, radius: float) -> list[Float64Array2D]:
        """Return no polygon above three dimensions, where each projected ball would cover nearly all points."""
        is_euclidean_3d = self.metric.kind == EUCLIDEAN and len(self._mean) == 3
        return super().build_ball_polygons(center, radius) if is_euclidean_3d else []

    def configure_axes(self, ax: Axes) -> None:
        super().configure_axes(ax)
        ax.set(xlabel="principal component 1", ylabel="principal component 2")


class LandmarkMDSProjection(Projection):
    """For points without coordinates: classical multidimensional scaling of the distances to a few landmarks."""

    def project_points(self, points: Points) -> Float64Array2D:
        landmarks = _sample_points(np.arange(len(points)), _LANDMARK_COUNT)
        distances = np.array([self.metric.compute_distances(points[landmark], points) for landmark in landmarks])
        max_distance = 2 * style.compute_infinity_position(distances)
        squared_distances = np.minimum(distances / max_distance, 1) ** 2
        squared_distances -= squared_distances[:, landmarks].mean(axis=1, keepdims=True)
        inner_products = (squared_distances.mean(axis=0) - squared_distances) / 2
        eigenvalues, eigenvectors = np.linalg.eigh(inner_products[:, landmarks])
        leading_indices = np.flatnonzero(eigenvalues > 1e-9 * abs(eigenvalues).max())[::-1][:2]
        xy = np.zeros((len(points), 2))
        basis = eigenvectors[:, leading_indices] / np.sqrt(eigenvalues[leading_indices])
        xy[:, : len(leading_indices)] = max_distance * inner_products.T @ basis
        return xy

    def configure_axes(self, ax: Axes) -> None:
        super().configure_axes(ax)
        ax.set(xlabel="scaled distance 1", ylabel="scaled distance 2")


class EquirectangularProjection(Projection):
    """Maps longitude to x and latitude to y. Points concentrated around the antimeridian stay contiguous."""

    def project_points(self, points: Points) -> Float64Array2D:
        signed_longitudes, east_longitudes = _wrap_longitude(points[:, 1]), points[:, 1] % 360
        spans_antimeridian = np.ptp(east_longitudes) < 180 < np.ptp(signed_longitudes)
        return np.column_stack([east_longitudes if spans_antimeridian else signed_longitudes, points[:, 0]])

    def build_segments(self, edges: Int64Array, color_indices: Int64Array) -> tuple[NDArray[np.float64], Int64Array]:
        """Return two segments, one from each endpoint, for an edge that wraps around the map."""
        is_wrapped = np.ptp(self.xy[edges, 0], axis=1) > 180
        segments = self.xy[np.concatenate([edges, edges[is_wrapped, ::-1]])]
        segments[:, 1, 0] = segments[:, 0, 0] + _wrap_longitude(segments[:, 1, 0] - segments[:, 0, 0])
        return segments, np.append(color_indices, color_indices[is_wrapped])

    def build_ball_polygons(self, center: Float64Array, radius: float) -> list[Float64Array2D]:
        """Return the spherical cap and its copies at ±360°. The law of cosines gives its width at each latitude."""
        center_latitude, angular_radius = math.radians(center[1]), min(radius / EARTH_RADIUS_KM, math.pi)
        south, north = np.clip(center_latitude + np.array([-angular_radius, angular_radius]), -np.pi / 2, np.pi / 2)
        latitude = (north + south) / 2 + (north - south) / 2 * _UNIT_CIRCLE[:, 0]
        numerator = math.cos(angular_radius) - math.sin(center_latitude) * np.sin(latitude)
        cosine = numerator / (math.cos(center_latitude) * np.cos(latitude))
        longitude_offset = np.arccos(cosine.clip(-1, 1)) * np.sign(_UNIT_CIRCLE[:, 1])
        outline = np.degrees(np.column_stack([longitude_offset, latitude]))
        return [outline + np.array([center[0] + shift, 0]) for shift in (0, -360, 360)]

    def configure_axes(self, ax: Axes) -> None:
        (west, south), (east, north) = ax.dataLim.get_points()
        ax.set_aspect(1 / math.cos(math.radians(min(abs(south + north) / 2, 80))))
        if east - west > 360:
            ax.set_xlim(-180, 180)
        ax.xaxis.set_major_formatter(lambda degrees, _: _format_degrees(math.remainder(degrees, 360), "WE"))
        ax.yaxis.set_major_formatter(lambda degrees, _: _format_degrees(degrees, "SN") if abs(degrees) <= 90 else "")


def compute_convex_hull(xy: Float64Array2D) -> Float64Array2D:
    """Return the vertices of the convex hull of `xy`, or `xy` if it has fewer than three points or all are equal."""
    if len(xy) < 3 or not np.ptp(xy, axis=0).any():
        return xy
    scaled = (xy - xy[0]) / np.ptp(xy, axis=0).max()
    return xy[ConvexHull(scaled, qhull_options="QJ").vertices]  # QJ joggles the input, which may be collinear.


def _sample_points(points: Points, max_count: int) -> Points:
    return points[np.random.default_rng(0).permutation(len(points))[:max_count]]


def _wrap_longitude(degrees: Float64Array) -> Float64Array:
    return (degrees + 180) % 360 - 180


def _format_degrees(degrees: float, hemispheres: str) -> str:
    return f"{round(abs(degrees), 8):.10g}°{hemispheres[int(degrees > 0)] if degrees % 180 else ''}"
