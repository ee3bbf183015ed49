import copy
import pickle
import subprocess
import sys
from collections import namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import incluster
from incluster import DelayEmbedding, Engine, InputError, distributed, reference
from incluster.sklearn import IncrementalClustering

FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "table": pa.table, "record_batch": pa.record_batch}
SERIES_TYPES = {
    "pandas": pd.Series,
    "polars": pl.Series,
    "array": pa.array,
    "chunked_array": lambda values: pa.chunked_array([values]),
    **{f"{name}_frame": lambda values, create=create: create({"a": values}) for name, create in FRAME_TYPES.items()},
}
XY = {"x": [0.0, 10.0], "y": [10.0, 0.0]}
INEXACT_INTEGER = 2**53 + 1


def to_columns(row):
    return {name: [value] for name, value in row.items()}


each_frame_type = pytest.mark.parametrize("create_frame", FRAME_TYPES.values(), ids=FRAME_TYPES)
each_series_type = pytest.mark.parametrize("create_series", SERIES_TYPES.values(), ids=SERIES_TYPES)
each_row_type = pytest.mark.parametrize(
    "create_row",
    [
        pd.Series,
        dict,
        lambda row: namedtuple("Row", row)(**row),
        *(lambda row, create=create: create(to_columns(row)) for create in FRAME_TYPES.values()),
    ],
    ids=["series", "dict", "named_tuple", *FRAME_TYPES],
)


def create_engine(points, **settings):
    engine = Engine(1, **settings)
    engine.insert_many(points)
    return engine


@each_frame_type
@pytest.mark.parametrize("y", [2.0, 2])
def test_columns_are_matched_by_name(create_frame, y):
    engine = create_engine(pd.DataFrame(XY))
    engine.insert_many(create_frame({"y": [y], "x": [1.0]}))
    assert engine[2].tolist() == [1, 2]


@each_frame_type
@pytest.mark.parametrize("names", ["xz", "xyz", "x"])
def test_different_names_are_rejected(create_frame, names):
    engine = create_engine(create_frame(XY))
    with pytest.raises(InputError, match=r"earlier points had the columns \['x', 'y'\]"):
        engine.insert_many(create_frame({name: [1.0] for name in names}))
    assert len(engine) == 2


@each_row_type
@pytest.mark.parametrize("linkage", ["single", "complete"])
def test_single_rows_are_matched_by_name(create_row, linkage):
    engine, row = create_engine(pd.DataFrame(XY)), create_row({"y": 0.0, "x": 10.0})
    clusters, kmeans, heads = engine.components(linkage), engine.kmeans(2), engine.farthest_first()
    assert engine.nearest(row) == engine.within(row, 1) == {1: 0}
    assert clusters.probe(row) == {clusters.label(1)}
    assert kmeans.predict(row) == kmeans.label(1)
    assert heads.heads(2)[heads.predict(row, 2)] == 1
    assert engine[engine.insert(row)].tolist() == engine[engine.upsert(row, 0)].tolist() == [10, 0]
    with pytest.raises(InputError, match="earlier points"):
        engine.nearest(create_row({"y": 0.0, "z": 10.0}))


def test_list_of_series_is_matched_by_name():
    engine = create_engine([pd.Series({"x": 1, "y": 2}), pd.Series({"y": 4, "x": 3}), [5, 6]])
    assert engine.points().tolist() == [[1, 2], [3, 4], [5, 6]]


def test_slices_of_a_signal_are_read_by_position():
    engine, signal = Engine(1), pd.Series([1.0, 2, 3, 4])
    for start in range(3):
        engine.insert(signal.iloc[start : start + 2])
    assert engine.points().tolist() == [[1, 2], [2, 3], [3, 4]]


def test_series_with_an_integer_index_is_read_by_position():
    engine, query = Engine(1), pd.Series([9.0, 1, 5]).sort_values()
    for series in query, pd.Series([1.0, 5, 9]), query[::-1]:
        engine.insert(series)
    assert engine.points().tolist() == [[1, 5, 9], [1, 5, 9], [9, 5, 1]]
    assert engine.within(query, 1) == {0: 0, 1: 0}


def test_series_is_matched_to_the_integer_names_of_a_frame():
    frame = pd.DataFrame([[1, 2]], columns=[2019, 2020])
    engine = create_engine(frame)
    assert engine[engine.insert(frame[[2020, 2019]].iloc[0])].tolist() == [1, 2]


@pytest.mark.parametrize(
    "create_rows",
    [
        lambda columns: pd.DataFrame(columns).itertuples(index=False),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: pl.DataFrame(columns).to_struct(),
        lambda columns: pa.table(columns).to_struct_array(),
    ],
    ids=["named_tuples", "dicts", "polars_struct", "arrow_struct"],
)
def test_records_are_matched_by_name(create_rows):
    engine = create_engine(create_rows({"longitude": [10.0, 10.5], "latitude": [60, 60]}), metric="haversine")
    engine.insert_many(create_rows({"latitude": [61], "longitude": [11]}))
    assert engine.points().tolist() == [[60, 10], [60, 10.5], [61, 11]]


@pytest.mark.parametrize("names", [[0, 1], ["a b", "c d"], ["a b", "c"]])
def test_renamed_tuple_fields_are_read_by_position(names):
    frame = pd.DataFrame([[1, 2]], columns=names)
    engine = create_engine(frame.itertuples(index=False))
    engine.insert_many(frame)
    engine.insert_many(frame.itertuples(index=False))
    assert engine.points().tolist() == [[1, 2]] * 3


@pytest.mark.parametrize("create_table", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_pandas_index_is_not_a_coordinate(create_table):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [0.5, 0, 0]}, index=[5, 900, 70])
    for table in create_table(frame), pl.from_arrow(create_table(frame)), create_table(frame.reset_index(drop=True)):
        assert create_engine(table).points().tolist() == frame.to_numpy().tolist()
    table = create_table(frame.rename_axis("id"))
    with pytest.raises(InputError, match=r"\['id'\] are a pandas index"):
        create_engine(table)
    assert Engine().insert_many(table.drop_columns(["id"]), table.select(["id"])) == [5, 900, 70]
    assert create_engine(table.replace_schema_metadata())[0].tolist() == [1, 0.5, 5]
    with pytest.raises(InputError, match="index=False"):
        create_engine(frame.itertuples())


def test_dicts_are_rejected_without_stored_names():
    with pytest.raises(InputError, match="not a real number"):
        reference.compute_distance_matrix([{"x": 1, "y": 2}, {"y": 1, "x": 2}])


def test_decimals_are_accepted_unless_too_large():
    assert create_engine(pa.table({"a": [Decimal("0.1"), Decimal(2**60)]})).points().tolist() == [[0.1], [2**60]]


def test_names_are_preserved_by_reopening_backup_pickling_and_copying(tmp_path):
    with Engine.open(tmp_path / "durable.db", eps=1) as durable:
        durable.insert_many(pd.DataFrame(XY))
    original = create_engine(pd.DataFrame(XY))
    original.backup(tmp_path / "backup.db")
    copies = [pickle.loads(pickle.dumps(original)), copy.copy(original), copy.deepcopy(original)]
    for engine in [*copies, Engine.open(tmp_path / "durable.db"), Engine.open(tmp_path / "backup.db")]:
        with engine:
            assert engine[engine.insert(pd.Series({"y": 2, "x": 1}))].tolist() == [1, 2]


def test_only_stored_points_set_the_names():
    engine, other_frame = Engine(1, max_age=5), pd.DataFrame({"a": [1.0], "b": [2.0]})
    engine.insert([0.0, 0.0], time=100)

    def insert_and_roll_back():
        with engine.transaction():
            engine.insert(other_frame, time=100)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        insert_and_roll_back()
    with pytest.raises(InputError, match="already live"):
        engine.insert(other_frame, 0, time=100)
    assert engine.insert(other_frame, time=0) is None
    assert engine.insert_many(other_frame, times=[0]) == [None]
    assert engine.insert_many(other_frame[:0], times=[]) == []
    assert list(engine.nearest(other_frame)) == [0]
    assert engine.insert_many(pd.DataFrame(XY), times=[100, 100]) == [1, 2]


@pytest.mark.parametrize("create_unnamed", [np.array, pd.DataFrame, lambda rows: pl.DataFrame(rows, orient="row")])
def test_arrays_and_default_labels_are_compatible_with_named_frames(create_unnamed):
    engine = create_engine(create_unnamed([[1, 2]]))
    engine.insert_many(pd.DataFrame({"x": [3], "y": [4]}))
    engine.insert_many(create_unnamed([[5, 6]]))
    engine.insert_many(pd.DataFrame({"y": [8], "x": [7]}))
    assert engine.points().ravel().tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_integer_labels_are_matched_by_name():
    frame = pd.DataFrame([[1, 2, 3]])
    engine = create_engine(frame[[0, 1]])
    engine.insert_many(frame[[1, 0]])
    with pytest.raises(InputError, match=r"may be row numbers.*to_numpy.*sort_index"):
        engine.insert(frame[[1, 0]].iloc[0])
    engine.insert(frame[[1, 0]].iloc[0].sort_index())
    assert engine.points().tolist() == [[1, 2]] * 3
    with pytest.raises(InputError, match="earlier points"):
        engine.insert_many(frame[[1, 2]])


def test_repeated_labels_keep_their_columns():
    frame = pd.DataFrame({"a": [3.0], "b": [1.0], "c": [4]}).set_axis([0, 1, 0], axis=1)
    engine = create_engine(frame)
    engine.insert_many(pa.table([[3.0], [1.0], [4]], names=["0", "1", "0"]))
    assert engine.points().tolist() == [[3, 1, 4]] * 2
    with pytest.raises(InputError, match="repeat a name"):
        engine.insert_many(frame.set_axis([0, 0, 1], axis=1))


def test_metric_on_objects_receives_each_column_type():
    engine = create_engine(pl.DataFrame({"n": [1], "f": [0.5]}), metric=incluster.OnObjects(lambda a, b: 0))
    assert [type(value) for value in engine[0]] == [int, float]


def test_lazy_frames_and_vector_columns():
    for lazy_frame in pl.LazyFrame(XY), dask.dataframe.from_pandas(pd.DataFrame(XY)):
        assert create_engine(lazy_frame).points().tolist() == [[0, 10], [10, 0]]
    for vectors in pa.array([[1, 2], [3, 4]]), pl.DataFrame({"v": np.array([[1, 2], [3, 4]])}):
        assert create_engine(vectors).points().tolist() == [[1, 2], [3, 4]]


@each_frame_type
def test_haversine_orders_columns_by_name(create_frame):
    frame = create_frame({"longitude": [10.0, 10.5], "latitude": [60, 60]})
    engine = create_engine(frame, metric="haversine")
    assert engine.points().tolist() == [[60, 10], [60, 10.5]]
    distances = [
        engine.nearest(pd.Series({"longitude": 10, "latitude": 60}), 2)[1],
        incluster.linkage(frame, metric="haversine")[0, 2],
        incluster.farthest_first(frame, 1, metric="haversine").radius,
        incluster.suggest_eps(frame, metric="haversine") / 1.5,
        reference.compute_distance_matrix(frame, "haversine")[0, 1],
    ]
    assert distances == pytest.approx([27.8] * 5, abs=0.01)


def test_haversine_rejects_ambiguous_names():
    with pytest.raises(InputError, match="which is which"):
        create_engine(pd.DataFrame({"a": [10], "b": [60]}), metric="haversine")
    assert create_engine(pd.DataFrame([[60, 10]]), metric="haversine")[0].tolist() == [60, 10]


@each_series_type
def test_keys_from_a_column(create_series):
    engine = Engine()
    assert engine.insert_many([0, 1, 2], create_series(["a", "b", "c"])) == ["a", "b", "c"]
    assert engine.insert_many([3, 4, 5], create_series([0, 2, INEXACT_INTEGER])) == [0, 2, INEXACT_INTEGER]
    assert engine.farthest_first(create_series([2])).heads(1) == [2]
    engine.remove_many(create_series([2]))
    assert engine.keys() == ["a", "b", "c", 0, INEXACT_INTEGER]
    with pytest.raises(InputError, match="a key must be"):
        engine.insert_many([6, 7], create_series(["d", None]))


def test_frame_of_keys_is_not_read_as_its_labels():
    engine = create_engine([0, 1, 2])
    engine.remove_many(pd.DataFrame([2]))
    with pytest.raises(InputError, match="keys must be one column"):
        engine.remove_many(pd.DataFrame([[0, 1]]))
    assert engine.keys() == [0, 1]


@pytest.mark.parametrize("keys", [np.array([1], "M8[ns]"), np.array([1], "m8[ns]"), [np.timedelta64(1, "ns")]])
def test_dates_are_not_keys(keys):
    with pytest.raises(InputError, match="a key must be"):
        Engine().insert_many([0], keys)


@each_series_type
@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        (7, 7),
        (datetime(1970, 1, 2), 86_400),
        (date(1970, 1, 2), 86_400),
        (datetime(1970, 1, 2, tzinfo=UTC), 86_400),
        (datetime(1970, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo")), 54_000),
    ],
)
def test_times_from_a_column(create_series, time, seconds):
    engine = Engine(max_age=10)
    engine.insert_many([0], times=create_series([time]))
    engine.advance(seconds + 10)
    assert len(engine) == 1
    engine.advance(seconds + 11)
    assert len(engine) == 0
    with pytest.raises(InputError, match="row 1"):
        engine.insert_many([0, 1], times=create_series([time, None]))


@each_frame_type
def test_attributes_from_a_frame(create_frame, tmp_path):
    with Engine.open(tmp_path / "engine.db") as engine:
        engine.insert_many(
            [0, 1], attrs=create_frame({"name": ["p", None], "n": [INEXACT_INTEGER, 2], "f": [0.5, 1.5]})
        )
        assert engine.attrs(0) == {"name": "p", "n": INEXACT_INTEGER, "f": 0.5}
        assert engine.attrs(1) == {"name": None, "n": 2, "f": 1.5}


def test_missing_attributes_in_pandas():
    engine = Engine()
    columns = {"n": pd.array([None], "Int64"), "t": pd.to_datetime([None]), "f": [np.nan]}
    engine.insert_many([0], attrs=pd.DataFrame(columns))
    np.testing.assert_equal(engine.attrs(0), {"n": None, "t": None, "f": np.nan})


@pytest.mark.parametrize("attrs", [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], names=["a", "a"])])
def test_repeated_attribute_names_are_rejected(attrs):
    with pytest.raises(InputError, match="more than one column named 'a'"):
        Engine().insert_many([0], attrs=attrs)


DATES, DURATIONS = np.array([1, 2, 3], "M8[ns]"), np.array([1, 2, 3], "m8[ns]")
MASKED = np.ma.array([[1, 2], [3, 4], [5, 7]], mask=[[0, 0], [0, 1], [0, 0]])
INVALID_POINTS = {
    "date_array": DATES[:, None],
    "duration_array": DURATIONS[:, None],
    "date_rows": list(DATES[:, None]),
    "duration_scalars": [[duration, 1.0] for duration in DURATIONS],
    "masked_dates": np.ma.array(DATES[:, None]),
    "masked_array": MASKED,
    "masked_rows": list(MASKED),
    "masked_inexact": np.ma.array([[1], [INEXACT_INTEGER], [2]]),
    "nullable_pandas": pd.DataFrame({"a": pd.array([1, None, 2], "Int64"), "b": pd.array([1, 2, 3], "Float64")}),
    "categorical_dates": pd.DataFrame({"a": pd.Categorical(DATES), "b": [0.5, 1.5, 3.0]}),
    "categorical_durations": pd.DataFrame({"a": pd.Categorical(DURATIONS), "b": [0.5, 1.5, 3.0]}),
    "dictionary_dates": pa.table({"a": pa.array(DATES).dictionary_encode(), "b": [0.5, 1.5, 3.0]}),
    "nested_dates": pl.DataFrame({"a": pl.Series(DATES).reshape((3, 1)), "b": [0.5, 1.5, 3.0]}),
    "inexact_struct": pl.DataFrame({"a": [1, INEXACT_INTEGER, 2], "b": [0.5, 1.5, 3.0]}).to_struct(),
    "inexact_fraction": [[1], [Fraction(INEXACT_INTEGER)], [2]],
    "int128": pl.DataFrame({"a": pl.Series([1, 2**100 + 1, 2], dtype=pl.Int128)}),
    **{
        f"{library}_{name}": create_frame({"a": column, "b": [0.5, 1.5, 3.0]})
        for library, create_frame in FRAME_TYPES.items()
        for name, column in {
            "dates": DATES,
            "durations": DURATIONS,
            "inexact": [1, INEXACT_INTEGER, 2],
            "inexact_decimal": [Decimal(1), Decimal(INEXACT_INTEGER), Decimal(2)],
            "null_int": [1, None, 2],
            "null_float": [1.0, None, 2.0],
        }.items()
    },
}


@pytest.mark.parametrize("points", INVALID_POINTS.values(), ids=INVALID_POINTS)
def test_dates_masks_nulls_and_inexact_integers_are_rejected(points):
    cause = "not a real number|NaN|too large"
    for function in (
        create_engine,
        incluster.linkage,
        incluster.farthest_first,
        incluster.suggest_eps,
        reference.compute_distance_matrix,
    ):
        with pytest.raises(InputError, match=cause):
            function(points)
    for method in IncrementalClustering().fit, IncrementalClustering().partial_fit:
        with pytest.raises(ValueError, match=cause):
            method(points)


@pytest.mark.parametrize(
    "values",
    [
        DATES,
        DURATIONS,
        list(DURATIONS),
        MASKED[:, 1],
        list(MASKED[:, 1]),
        pa.array([1, None, 2]),
        pl.Series([1, INEXACT_INTEGER, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*converting a masked element to nan")
def test_invalid_flat_values_are_rejected(values):
    for function in Engine().insert, Engine().insert_many, DelayEmbedding(2).extend, incluster.linkage:
        with pytest.raises(InputError, match=r"(?i)not a real number|nan|too large"):
            function(values)


@pytest.mark.parametrize("points", [MASKED, DATES, INVALID_POINTS["masked_inexact"]])
def test_dask_rejects_masks_dates_and_inexact_integers(points):
    with pytest.raises(InputError, match=r"real numbers|missing|too large"):
        distributed.components(dask.array.from_array(points, chunks=2, asarray=False), 1)


def test_projection_rejects_inexact_sparse_integers():
    with pytest.raises(InputError, match="row 2: an integer is too large"):
        incluster.farthest_first(sparse.csr_array([[0], [1], [INEXACT_INTEGER]]), project=1)


def test_estimator_matches_integer_labels():
    frame = pd.DataFrame([[0, 10], [10, 0]])
    model = pickle.loads(pickle.dumps(IncrementalClustering().fit(frame)))
    assert model.predict(frame[[1, 0]]).tolist() == [0, 1]
    assert model.partial_fit(frame[[1, 0]]).labels_.tolist() == [0, 1, 0, 1]


@each_frame_type
def test_estimator_never_swaps_named_columns(create_frame):
    model = IncrementalClustering().fit(create_frame(XY))
    assert model.predict(create_frame(XY)).tolist() == [0, 1]
    swapped = create_frame(dict(reversed(XY.items())))
    if create_frame is pa.record_batch:  # scikit-learn does not read its names.
        assert model.predict(swapped).tolist() == [0, 1]
    else:
        with pytest.raises(ValueError, match="same order"):
            model.predict(swapped)


def test_arrays_do_not_import_narwhals():
    program = """
import sys, numpy, incluster
incluster.Engine(1).insert_many(numpy.eye(2), ["a", "b"], times=[1, 2], attrs=[{}, {}])
print("narwhals" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
