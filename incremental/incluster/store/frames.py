"""Data frames and series of any library, read through Narwhals.

Importing Narwhals is slow, so callers import this module only for a value that passes `columns.is_tabular`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series, is_pyarrow_table
from numpy.typing import NDArray

from incluster.errors import InputError
from incluster.metrics.base import Metric
from incluster.store.columns import ColumnNames

_UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class _Table(NamedTuple):
    """A frame and its original labels, which may repeat although the names in `frame` cannot."""

    labels: list[Any]
    frame: nw.DataFrame[Any]
    index_labels: Sequence[Any] = ()  # From the pandas metadata of an Arrow table.


def read_rows(value: Any, columns: ColumnNames, metric: Metric | None) -> NDArray[Any]:
    """Convert a frame to a 2-d array in the order of `columns`, or a series to an array. No value is rounded."""
    table = _wrap_native(value)
    if isinstance(table, nw.Series):
        return _convert_to_array(table)
    labels, frame, _ = _drop_pandas_index(table)
    if 0 in frame.shape:
        return np.zeros(frame.shape)
    order = columns.match_labels(labels, metric)
    dtypes = set(frame.schema.dtypes())
    if dtypes in ({nw.Float64()}, {nw.Float32()}):  # One conversion is much faster than one for each column.
        array = frame.to_numpy()
        if array.dtype.kind == "f":
            return array if order == sorted(order) else array[:, order]
    arrays = [_convert_to_array(series) for series in frame.iter_columns()]
    preserve_types = metric is not None and metric.uses_object_points(is_numeric=True)
    return _stack_columns([arrays[index] for index in order], preserve_types)


def get_row_labels(value: Any) -> list[Any] | None:
    """Return the index of a pandas series, which holds the column labels if the series is a row of a frame."""
    return list(value.index) if is_pandas_like_series(value) else None


def read_column(value: Any, parameter: str) -> list[Any]:
    """Return the values of a series, or of a frame with one column. Dates become `datetime64` in UTC."""
    series = _wrap_native(value)
    if isinstance(series, _Table):
        if len(series.labels) != 1:
            raise InputError(f"{parameter} must be one column, but the data frame has the columns {series.labels!r}")
        (series,) = series.frame.iter_columns()
    if series.dtype == nw.Datetime:
        return list(series.to_numpy())
    return [np.datetime64(item) if type(item) is date else item for item in _convert_to_list(series)]


def read_records(value: Any) -> list[Any]:
    """Return the rows of a frame as dicts, or the values of a series."""
    table = _wrap_native(value)
    if isinstance(table, nw.Series):
        return _convert_to_list(table)
    if duplicate_labels := [label for label, count in Counter(table.labels).items() if count > 1]:
        raise InputError(f"attrs has more than one column named {duplicate_labels[0]!r}")
    if not table.labels:
        return [{}] * len(table.frame)
    rows = zip(*map(_convert_to_list, table.frame.iter_columns()), strict=True)
    return [dict(zip(table.labels, row, strict=True)) for row in rows]


def _wrap_native(value: Any) -> _Table | nw.Series[Any]:
    value = nw.to_native(value, pass_through=True)
    if hasattr(value, "__dask_graph__"):  # Narwhals needs a plugin for Dask.
        value = value.compute()
    if hasattr(value, "__arrow_c_array__"):  # Narwhals takes only Arrow's chunked containers.
        import pyarrow

        value = pyarrow.table(value) if hasattr(value, "schema") else pyarrow.chunked_array([pyarrow.array(value)])
    # Narwhals rejects repeated labels, which only these two libraries allow.
    if is_pandas_like_dataframe(value):
        return _Table(list(value.columns), nw.from_native(value.set_axis(range(value.shape[1]), axis=1)))
    if is_pyarrow_table(value):
        renamed = value.rename_columns([str(index) for index in range(value.num_columns)])
        index_labels = (value.schema.pandas_metadata or {}).get("index_columns", ())
        return _Table(value.column_names, nw.from_native(renamed), index_labels)
    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return _Table(wrapped.columns, wrapped)
    if isinstance(wrapped, nw.Series):
        return wrapped
    raise InputError(f"cannot read a {type(value).__name__}; convert it to a pandas, polars or Arrow table")


def _drop_pandas_index(table: _Table) -> _Table:
    """Drop an unnamed index that pandas wrote as a column. Reject a named one, which may or may not be a coordinate."""
    is_index = [bool(_UNNAMED_PANDAS_INDEX.fullmatch(str(label))) for label in table.labels]
    if any(is_index):
        indices = [index for index in range(len(is_index)) if not is_index[index]]
        table = table._replace(labels=[table.labels[index] for index in indices], frame=table.frame[:, indices])
    if named_indexes := [label for label in table.index_labels if label in table.labels]:
        raise InputError(
            f"the columns {named_indexes!r} are a pandas index; pass table.drop_columns({named_indexes!r}), "
            "or table.replace_schema_metadata() to read them as coordinates"
        )
    return table


def _convert_to_list(series: nw.Series[Any]) -> list[Any]:
    """Return Python values, with None for each null. NaN in a float column is not a null."""
    values, preserve_nan = series.to_list(), series.dtype.is_float()
    for index in np.flatnonzero(series.is_null().to_numpy()).tolist():
        if not (preserve_nan and isinstance(values[index], float)):
            values[index] = None
    if series.dtype in (nw.Object, nw.Unknown):
        return [
            value.item() if isinstance(value, np.generic) and value.dtype.kind in "biuf" else value for value in values
        ]
    return values


def _convert_to_array(series: nw.Series[Any]) -> NDArray[Any]:
    """Convert without loss. `to_numpy` would round an integer in a struct or beside a null, and fails above 64 bits."""
    dtype = series.dtype
    needs_objects = dtype.is_temporal() or dtype in (nw.Int128, nw.UInt128, nw.Struct)
    if needs_objects or (not dtype.is_float() and series.null_count()):
        return np.fromiter(_convert_to_list(series), object, len(series))
    array = series.to_numpy()
    if array.dtype.kind in "mM":  # Categorical or nested dates, which `astype(object)` would turn into integers.
        return np.fromiter(array.flat, object, array.size).reshape(array.shape)
    return array


def _stack_columns(arrays: list[NDArray[Any]], preserve_types: bool) -> NDArray[Any]:
    """Stack as objects unless one NumPy dtype holds every value exactly. `preserve_types` disables promotion."""
    is_exact = len({array.dtype for array in arrays}) == 1 or (not preserve_types and all(map(_fits_float64, arrays)))
    return np.column_stack(arrays if is_exact else [array.astype(object) for array in arrays])


def _fits_float64(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "bf" or (array.dtype.kind in "iu" and -(2**53) <= array.min() <= array.max() <= 2**53)
