"""Conversion of user input to `Points`. Objects are copied, so that the store owns them."""

import copy
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import starmap
from numbers import Integral, Number
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from incluster.errors import InputError, PointError
from incluster.metrics.base import Metric, PointFormat, Points
from incluster.metrics.formulas import BIT_HAMMING
from incluster.metrics.sparse_formulas import SPARSE_KINDS
from incluster.metrics.sparse_rows import SparseRows, is_sparse_array
from incluster.runtime.arrays import Float64Array2D
from incluster.store.columns import PLAIN_NUMBER_TYPES, ColumnNames, is_tabular
from incluster.store.sparse_inputs import (
    MAX_NARROW_COLUMNS,
    compress_coordinates,
    compress_matrix,
    concatenate_rows,
    expand_matrix,
)

OBJECT_DIMENSION = 0
"""The dimension of points that are not arrays."""

_Converter = Callable[[int, Any], float]
"""Takes a row index, for its errors, and one value of that row."""

_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
_SEQUENCE_TYPES, _FLOAT_TYPE_SET = (list, tuple), {float}
_POINT_BATCH_SHAPES = (), (1,)
"""What may precede the number of columns in the shape of one sparse point."""
_UNSIGNED_TYPES = {int, np.uint64}
_PLAIN_ROW_TYPES = {list, tuple, float, int, np.ndarray}


def read_point(
    x: Any,
    metric: Metric,
    dimension: int | None,
    columns: ColumnNames | None = None,
    point_format: PointFormat | None = None,
) -> Points:
    """Validate one point and return it as a batch of one. `columns` and `point_format` are as for `read_points`."""
    is_float_vector = (type(x) is np.ndarray and x.ndim == 1 and x.dtype in _FLOAT_DTYPES) or (
        type(x) in _SEQUENCE_TYPES and {*map(type, x)} == _FLOAT_TYPE_SET
    )
    is_plain_point = (
        len(x) == dimension if is_float_vector else dimension == 1 and type(x) in PLAIN_NUMBER_TYPES and abs(x) < 2**53
    )
    if is_plain_point and dimension and point_format == "dense":
        points = np.empty((1, dimension))
        points[0] = x
        metric.validate_points(points)
        return points
    if point_format == "bits" and dimension == 1 and type(x) in _UNSIGNED_TYPES and 0 <= x < 2**64:
        return np.array(x, np.uint64, ndmin=2)
    if type(x) is dict and point_format == "dense" and columns and (values := columns.order_plain_values(x)):
        return read_point(values, metric, dimension, columns, point_format)
    if not _should_stay_sparse(x, metric, point_format):
        x = normalize_array(x)
    elif x.shape[:-1] in _POINT_BATCH_SHAPES:
        return _validate_sparse_rows(x, metric, dimension)
    shape = getattr(x, "shape", None)
    is_batch = isinstance(shape, tuple) and len(shape) == 2 and shape[0] == 1 and dimension != OBJECT_DIMENSION
    return read_points(x if is_batch else [x], metric, dimension, columns, point_format)


def read_points(
    batch: Any,
    metric: Metric,
    dimension: int | None,
    columns: ColumnNames | None = None,
    point_format: PointFormat | None = None,
) -> Points:
    """Validate and convert a batch. Under a callable metric, the first point decides whether all points are objects.

    Labeled coordinates are reordered to match `columns`, which is updated if it has no names yet. Dicts are
    rows only with `columns`, without which their keys would not be matched from one batch to the next.
    With no `point_format`, sparse rows stay sparse if they are wide and the metric can take them.
    """
    if _should_stay_sparse(batch, metric, point_format) and batch.ndim > 1:
        return _validate_sparse_rows(batch, metric, dimension)
    accept_dicts = columns is not None or is_tabular(type(batch))  # The rows of a struct series are dicts.
    columns = columns or ColumnNames()
    rows = _to_rows(batch, columns, metric)
    if len(rows) == 0:
        return np.zeros((0, dimension or 0))
    if point_format == "sparse" or _should_stay_sparse(rows[0], metric, point_format):
        return _read_as_sparse(_unwrap_rows(rows, columns, metric, accept_dicts), metric, dimension)
    if metric.kind == BIT_HAMMING:
        return _to_unsigned_integers(_unwrap_rows(rows, columns, metric, accept_dicts), dimension)
    if dimension == OBJECT_DIMENSION or (dimension is None and metric.uses_object_points(_is_numeric(rows[0]))):
        points: Points = np.fromiter(map(copy.deepcopy, rows), object, len(rows))
    else:
        try:
            points = _to_coordinates(_unwrap_rows(rows, columns, metric, accept_dicts), dimension)
        except PointError as error:
            if metric.uses_object_points(is_numeric=False):
                error.add_note("For the metric to get points as they are, give metric=incluster.OnObjects(function).")
            raise
    metric.validate_points(points)
    return points


def read_numbers(values: Any, columns: ColumnNames | None = None) -> NDArray[Any]:
    """Convert `values` to a numeric array of the same shape, with NaN for masked values. Nothing is rounded."""
    columns = columns or ColumnNames()
    rows = _unwrap_rows(_to_rows(values, columns, None), columns, None, accept_dicts=True)
    if isinstance(rows, np.ndarray) and rows.dtype in _FLOAT_DTYPES:
        return rows
    if len(rows) == 0:
        return np.zeros(np.shape(rows))
    numbers = _to_coordinates(rows, None)
    return numbers if np.ndim(rows[0]) else numbers[:, 0]


def _should_stay_sparse(value: Any, metric: Metric, point_format: PointFormat | None) -> bool:
    if not (isinstance(value, SparseRows) or is_sparse_array(value)):
        return False
    if point_format is None:
        return metric.kind in SPARSE_KINDS and value.shape[-1] > MAX_NARROW_COLUMNS
    return point_format == "sparse"


def _validate_sparse_rows(matrix: Any, metric: Metric, dimension: int | None) -> Points:
    rows = matrix if isinstance(matrix, SparseRows) else compress_matrix(matrix)
    if len(rows):
        _validate_dimension(0, rows.dimension, dimension)
    metric.validate_points(points := cast(Points, rows))
    return points


def _read_as_sparse(rows: Sequence[Any] | NDArray[Any], metric: Metric, dimension: int | None) -> Points:
    """Convert dense rows, or a list of points of which any may be sparse."""
    if not any(map(is_sparse_array, rows)):
        return _validate_sparse_rows(compress_coordinates(_to_coordinates(rows, dimension)), metric, dimension)
    batches: list[Any] = []
    for row, point in enumerate(rows):
        try:
            if is_sparse_array(point) and point.shape[:-1] not in _POINT_BATCH_SHAPES:
                raise PointError(0, f"a point is a number or a row of numbers, but this has shape {point.shape}")
            batches.append(read_point(point, metric, dimension, None, "sparse"))
        except PointError as error:
            raise PointError(row, error.cause) from None
        dimension = batches[0].dimension
    return cast(Points, concatenate_rows(batches))


def normalize_array(value: Any) -> Any:
    """Convert a sparse array to a dense one, and masked values to NaN."""
    if np.ma.isMaskedArray(value):
        return _fill_masked(value)
    return expand_matrix(value) if is_sparse_array(value) else value


def _fill_masked(array: Any) -> Any:
    """Replace masked values with NaN. A cast to float64 would round integers and turn dates into numbers."""
    if array.dtype.kind in "mM" or not np.ma.is_masked(array):
        return np.ma.getdata(array)
    return np.ma.filled(array if array.dtype.kind == "f" else array.astype(object), np.nan)


def _to_rows(batch: Any, columns: ColumnNames, metric: Metric | None) -> Sequence[Any] | NDArray[Any]:
    if is_tabular(type(batch)):
        from incluster.store import frames

        return frames.read_rows(batch, columns, metric)
    batch = normalize_array(batch)
    if hasattr(batch, "__array__") and np.ndim(batch) > 0:
        return np.asarray(batch)
    if isinstance(batch, str | bytes | Mapping) or not isinstance(batch, Iterable):
        raise InputError(f"expected rows of points, not a {type(batch).__name__}")
    return list(batch)


def _unwrap_rows(
    rows: Any, columns: ColumnNames, metric: Metric | None, accept_dicts: bool
) -> Sequence[Any] | NDArray[Any]:
    """Convert each masked or labeled row of a list, since `np.asarray` would drop its mask or labels."""
    if isinstance(rows, np.ndarray) and (rows.dtype != object or rows.ndim > 1):
        return rows
    row_types = {*map(type, rows)} - _PLAIN_ROW_TYPES
    if not any(map(_has_mask_or_labels, row_types)):
        return cast(Sequence[Any], rows)
    match_fields = cache(partial(columns.match_fields, metric=metric))
    match_keys = cache(partial(columns.match_labels, metric=metric))

    def unwrap_row(row_index: int, row: Any) -> Any:
        if isinstance(row, tuple) and hasattr(row, "_fields"):
            return [row[index] for index in match_fields(row._fields)]
        if accept_dicts and isinstance(row, Mapping):
            names = _list_feature_names(row_index, row)
            try:
                return [row[names[index]] for index in match_keys(names)]
            except InputError as error:
                raise PointError(row_index, str(error)) from None
        return _read_series(row, columns, metric) if is_tabular(type(row)) else normalize_array(row)

    return list(starmap(unwrap_row, enumerate(rows)))


def _list_feature_names(row: int, features: Mapping[Any, Any]) -> tuple[Any, ...]:
    """Validate `features`. Integer names are sorted, since they are column indices."""
    validate_feature_values(row, features)
    if features and all(isinstance(name, str) for name in features):
        return tuple(features)
    if features and all(isinstance(name, Integral) for name in features):
        return tuple(sorted(features))
    raise PointError(row, f"a dict needs feature names that are all str or all int, not {reprlib.repr([*features])}")


def validate_feature_values(row: int, features: Mapping[Any, Any]) -> None:
    """Raise `PointError`, which names the feature, unless each value is a real number."""
    if not {*map(type, features.values())} <= PLAIN_NUMBER_TYPES:
        for name, value in features.items():
            if not _is_number(value[()] if isinstance(value, np.ndarray) else value):
                raise PointError(row, f"feature {name!r}: {reprlib.repr(value)} is not a real number")


def _has_mask_or_labels(row_type: type) -> bool:
    return issubclass(row_type, np.ma.MaskedArray | Mapping) or hasattr(row_type, "_fields") or is_tabular(row_type)


def _read_series(series: Any, columns: ColumnNames, metric: Metric | None) -> NDArray[Any]:
    """Return the coordinates of one point, matched by name if it is a row of a pandas frame."""
    from incluster.store import frames

    values, labels = frames.read_rows(series, columns, metric), frames.get_row_labels(series)
    return values[columns.match_series_index(labels, metric)] if labels else values


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | np.bool_) and not isinstance(value, complex | np.complexfloating | np.timedelta64)


def _is_numeric(point: Any) -> bool:
    if isinstance(point, list | tuple):
        return len(point) > 0 and all(map(_is_number, point))
    if hasattr(point, "__array__") and np.ndim(point) == 1:
        values = np.asarray(point)
        return len(values) > 0 and (values.dtype.kind in "biuf" or all(map(_is_number, values)))
    return _is_number(point)


def _to_coordinates(rows: Sequence[Any] | NDArray[Any], dimension: int | None) -> Float64Array2D:
    try:
        array = np.asarray(rows)
    except ValueError:  # The rows differ in length.
        array = np.zeros(0, object)
    if array.dtype.kind in "biuf" and array.ndim <= 2 and array.size and array.itemsize <= 8:
        points = np.ascontiguousarray(array.reshape(len(array), -1), np.float64)
        may_be_rounded = not (array is rows and array.dtype.kind == "f") and np.abs(points).max() >= 2**53
        if dimension in (None, points.shape[1]) and not may_be_rounded:
            return points
    # The input is invalid or has an unusual type. Validating each value distinguishes the two.
    return np.array(_validate_each_point(rows, dimension, _to_exact_float), np.float64)


def _to_unsigned_integers(rows: Sequence[Any] | NDArray[Any], dimension: int | None) -> Points:
    try:
        array = np.asarray(rows)
    except ValueError:  # The rows differ in length.
        array = np.zeros(0, object)
    if array.dtype.kind in "biu" and array.ndim <= 2 and array.size and array.min() >= 0:
        points = np.ascontiguousarray(array.reshape(len(array), -1), np.uint64)
        _validate_dimension(0, points.shape[1], dimension)
        return points
    return np.array(_validate_each_point(rows, dimension, _to_unsigned_integer), np.uint64)


def _validate_each_point(rows: Iterable[Any], dimension: int | None, convert: _Converter) -> list[list[float]]:
    validated_rows = []
    for row, point in enumerate(rows):
        validated_rows.append(_validate_point(row, point, dimension, convert))
        dimension = len(validated_rows[0])
    return validated_rows


def _validate_point(row: int, point: Any, dimension: int | None, convert: _Converter) -> list[float]:
    if is_sparse_array(point) and point.shape[:-1] in _POINT_BATCH_SHAPES:
        point = expand_matrix(point).ravel()
    # As objects, NumPy's nanosecond dates and durations would be integers.
    is_temporal = getattr(getattr(point, "dtype", None), "kind", None) in ("m", "M")
    values = np.atleast_1d(np.asarray(point, None if is_temporal else object))
    if values.ndim > 1 or len(values) == 0:
        raise PointError(row, f"a point is a number or a row of numbers, but this has shape {values.shape}")
    numbers = [convert(row, value) for value in values]
    _validate_dimension(row, len(values), dimension)
    return numbers


def _validate_dimension(row: int, actual: int, expected: int | None) -> None:
    if expected not in (None, actual):
        raise PointError(row, f"the point has {actual} coordinates, but the others have {expected}")


def _to_unsigned_integer(row: int, value: Any) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, np.timedelta64):
        if not (number := _to_exact_float(row, value)).is_integer():
            raise PointError(row, f"metric bit_hamming takes integers, not {number}")
        if number >= 2 ** (np.finfo(value).nmant + 1 if isinstance(value, np.floating) else 53):
            raise PointError(row, f"the float {number} may have lost bits; give bit_hamming an integer or uint64")
    if value < 0:
        raise PointError(row, f"metric bit_hamming takes unsigned integers, not {value}; view signed hashes as uint64")
    if int(value) >= 2**64:
        raise PointError(row, f"an integer has {int(value).bit_length()} bits; split it into a row of 64-bit integers")
    return int(value)


def _to_exact_float(row: int, value: Any) -> float:
    if value is None or value is np.ma.masked:
        raise PointError(row, f"a coordinate is missing: {value!r} is not a real number")
    if not _is_number(value):
        raise PointError(row, f"{value!r} is not a real number")
    if isinstance(value, int | np.integer):
        integer = int(value)
        if integer.bit_length() > 1000 or float(integer) != integer:
            raise PointError(row, "an integer is too large for float64 to hold exactly; subtract an offset")
    elif abs(float(value)) >= 2**53 and float(value) != value:  # A `Decimal`, a `Fraction` or a long double.
        raise PointError(row, f"{value!r} is too large for float64 to hold exactly; subtract an offset")
    return float(value)
