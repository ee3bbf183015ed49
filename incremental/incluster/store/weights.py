"""Point weights: their validation, and their exact sum at each site."""

import math
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any, Final

import numpy as np

from incluster.errors import InputError, PointError
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.runtime.float_ops import add_with_error
from incluster.runtime.jit import kernel
from incluster.store.columns import is_tabular
from incluster.store.mutations import StoreArrays

DEFAULT_WEIGHT: Final = 1
MAX_WEIGHT = 1e100
"""No sum of weights, nor a product of two sums, can overflow."""
MIN_FACTOR_WEIGHT = 1e-100
"""The least site weight for an algorithm that multiplies weights, whose products could otherwise underflow."""


def validate_weight(value: Any) -> float:
    is_number = type(value) is float or (
        isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)
    )
    try:
        weight = float(value) if is_number else math.nan
    except OverflowError, ValueError:  # A huge integer, or a signaling NaN.
        weight = math.nan
    if not 0 < weight <= MAX_WEIGHT:
        raise InputError(f"a weight must be a number above 0 and at most {MAX_WEIGHT:g}, not {value!r:.40}")
    return weight


def validate_weights(values: Any, point_count: int) -> Float64Array:
    """Return one weight for each point. Raise `PointError` for the first invalid one."""
    if is_tabular(type(values)):
        from incluster.store import frames

        values = frames.read_column(values, "weights")
    if (
        isinstance(values, str | bytes | Mapping | Set)
        or not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) != 1
    ):
        raise InputError("weights must be a list or a 1-d array, with one number for each point")
    is_numeric_array = type(values) is np.ndarray and values.dtype.kind in "iuf"
    items: Any = values if is_numeric_array else list(values)
    if len(items) != point_count:
        raise InputError(f"there are {point_count} points, but {len(items)} weights")
    if is_numeric_array or {*map(type, items)} <= {float}:
        weights = np.array(items, np.float64)
        if ((weights > 0) & (weights <= MAX_WEIGHT)).all():
            return weights
        items = weights.tolist()
    return np.array([_validate_row_weight(row, value) for row, value in enumerate(items)], np.float64)


def _validate_row_weight(row: int, value: Any) -> float:
    try:
        return validate_weight(value)
    except InputError as error:
        raise PointError(row, str(error)) from None


def expand_weights(
    site_weight: Float64Array, residuals: Mapping[int, list[float]], sites: Int32Array
) -> Float64Array2D:
    """Return a row for each of `sites`, whose entries add up to its exact weight."""
    rows = [residuals.get(site, ()) for site in sites.tolist()] if residuals else []
    terms = np.zeros((len(sites), 1 + max(map(len, rows), default=0)))
    terms[:, 0] = site_weight[sites]
    for index, row in enumerate(rows):
        if row:
            terms[index, 1 : 1 + len(row)] = row
    return terms


class WeightSums:
    """Keeps `sites.weight` equal to the correctly rounded sum of the weights at each site.

    The rounding errors are kept too, as floating-point expansions (Shewchuk, 1997). So a sum is exact, whatever the
    order of the additions and subtractions, and each takes O(1) time.

    Attributes:
        residuals: For each site whose weight is rounded, the floats that add up to the remainder.
        weighted_row_count: The number of live rows whose weight is not 1.
    """

    def __init__(self) -> None:
        self.residuals: dict[int, list[float]] = {}
        self.weighted_row_count = 0
        # The version, and the counts of rows and removed rows, that the sums include. None if they must be rebuilt.
        self._position: tuple[int, int, int] | None = None

    def synchronize_sums(self, arrays: StoreArrays) -> None:
        """Apply the rows that were added or removed since the last call. Every commit must call this."""
        rows = arrays.rows
        version, row_count, removed_count = target = (
            arrays.sites.version.item(),
            rows.end.item(),
            rows.removed.size.item(),
        )
        if self._position == target or not len(rows.weight):
            return
        position, self._position = self._position, None
        if position is None:
            arrays.sites.weight.fill(0)
            self.residuals, self.weighted_row_count, position = {}, 0, (version, 0, removed_count)
        first_row, first_removal = position[1:] if position[0] == version else (rows.committed_end.item(), 0)
        max_count = row_count - first_row + removed_count - first_removal
        sites, errors = np.empty(max_count, np.int32), np.empty(max_count)
        count, weighted_count_change = _add_row_weights(arrays, first_row, first_removal, sites, errors)
        self.weighted_row_count += weighted_count_change
        self._round_sums(arrays.sites.weight, sites[:count].tolist(), errors[:count].tolist())
        self._position = target

    def roll_back(self, arrays: StoreArrays) -> None:
        """After the tables have rolled back, rebuild the sums if they include a discarded change. Idempotent."""
        rows, position = arrays.rows, self._position
        is_current_version = position is not None and position[0] == arrays.sites.version.item()
        if (
            position
            and is_current_version
            and (position[1] > rows.end.item() or position[2] > rows.removed.size.item())
        ):
            self._position = None
        if self._position is None:
            self.synchronize_sums(arrays)

    def _round_sums(self, site_weight: Float64Array, sites: list[int], errors: list[float]) -> None:
        residuals, inexact_sites = self.residuals, set[int]()
        for site, error in zip(sites, errors, strict=True):
            if error or site in residuals:
                residuals.setdefault(site, []).append(error)
                inexact_sites.add(site)
        for site in inexact_sites:
            site_weight[site], *residual = compress_expansion([site_weight.item(site), *residuals.pop(site)]) or [0.0]
            if residual:
                residuals[site] = residual


def compress_expansion(terms: list[float]) -> list[float]:
    """Return at most 40 floats with the same exact sum, of which the first is that sum, correctly rounded."""
    components = []
    while component := math.fsum(terms):
        components.append(component)
        terms.append(-component)
    return components


@kernel
def _add_row_weights(
    arrays: StoreArrays, first_row: int, first_removal: int, sites: Int32Array, errors: Float64Array
) -> tuple[int, int]:
    """Write the site and the rounding error of each addition. Return their count, and the change in weighted rows."""
    rows, site_weight, count, weighted_count_change = arrays.rows, arrays.sites.weight, 0, 0
    for row in rows.removed.items[first_removal : rows.removed.size[0]]:
        if row < first_row:
            sites[count] = ~rows.site[row]
            site_weight[sites[count]], errors[count] = add_with_error(site_weight[sites[count]], -rows.weight[row])
            weighted_count_change -= int(rows.weight[row] != 1)
            count += 1
    for new_row in range(first_row, rows.end[0]):
        if rows.site[new_row] >= 0:
            sites[count] = rows.site[new_row]
            site_weight[sites[count]], errors[count] = add_with_error(site_weight[sites[count]], rows.weight[new_row])
            weighted_count_change += int(rows.weight[new_row] != 1)
            count += 1
    return count, weighted_count_change
