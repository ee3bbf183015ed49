import csv
import io
import itertools
import json
import sys
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from incluster import Engine, InputError, LimitError
from incluster.export import columns, exporter
from incluster.export.csv_writer import write_csv

SUFFIXES = ["graphml", "csv", "parquet"]


def read_rows(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def export_and_read_graph(engine, output_directory, suffix):
    engine.export(output_directory / f"g.{suffix}")
    if suffix == "graphml":
        return nx.read_graphml(output_directory / "g.graphml")
    graph = nx.Graph()
    graph.add_nodes_from((str(row.pop("key")), row) for row in read_rows(output_directory / f"g.nodes.{suffix}"))
    rows = read_rows(output_directory / f"g.edges.{suffix}")
    graph.add_weighted_edges_from((str(row["source"]), str(row["target"]), float(row["distance"])) for row in rows)
    assert graph.number_of_edges() == len(rows)
    return graph


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("point_count", [0, 1, 80])
def test_exported_files_match_the_graph(tmp_path, suffix, point_count):
    engine = Engine(eps=1.5, window=60)
    components = engine.components()
    points = np.random.default_rng(0).integers(11, size=(point_count, 2))
    engine.insert_many(points, attrs=[{"name": f'<é {index}>, "&"\n'} for index in range(point_count)])
    graph = export_and_read_graph(engine, tmp_path, suffix)
    assert list(graph) == [*map(str, engine.keys())]
    assert nx.utils.edges_equal(graph.edges(data=True), nx.relabel_nodes(engine.graph.copy(), str).edges(data=True))
    for key, node in zip(engine, graph.nodes.values(), strict=True):
        assert (int(node["cluster"]), node["name"]) == (components.label(key), engine.attrs(key)["name"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ambiguous_keys_remain_distinct(tmp_path, suffix):
    engine = Engine(eps=1.5)
    engine.insert_many(range(7), [1, "1", '"1"', "a", "\0", "\ud800", 2**70])
    exported_keys = ["1", '"1"', r'"\"1\""', "a", r'"\u0000"', r'"\ud800"', str(2**70)]
    graph = export_and_read_graph(engine, tmp_path, suffix)
    assert nx.utils.edges_equal(graph.edges, nx.path_graph(exported_keys).edges)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pandas_and_networkx_read_special_keys_and_typed_attributes(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(columns, "_BATCH_ROWS", 3)
    keys = ["", "NA", "007", " a\t", "a\nb", "a\rb", "<&>,'", "=1", "'=1", "-5", "'-5", "é😀"]
    attrs = [
        {"n": 2**60 + index, "x": index / 8 or np.inf, "b": index < 2, 'a "b"': f"]]>\n{index} "}
        for index in range(len(keys))
    ]
    engine = Engine(eps=1.5)
    engine.insert_many(range(len(keys)), keys, attrs=attrs)
    engine.export(tmp_path / f"g.{suffix}")
    exported_keys = {"a\rb": r'"a\rb"'}
    if suffix == "graphml":
        graph = nx.read_graphml(tmp_path / "g.graphml")
    else:
        read_table = pd.read_parquet
        if suffix == "csv":
            string_dtypes = dict.fromkeys(["key", "source", "target"], str)
            read_table = partial(pd.read_csv, dtype=string_dtypes, keep_default_na=False)
            exported_keys |= {"=1": "'=1", "'=1": "''=1", "'-5": "''-5"}
        graph = nx.from_pandas_edgelist(read_table(tmp_path / f"g.edges.{suffix}"))
        graph.add_nodes_from(read_table(tmp_path / f"g.nodes.{suffix}").set_index("key").to_dict("index").items())
    keys = [exported_keys.get(key, key) for key in keys]
    assert nx.utils.edges_equal(graph.edges, nx.path_graph(keys).edges)
    assert dict(graph.nodes) == {key: {"cluster": 0, **attributes} for key, attributes in zip(keys, attrs, strict=True)}


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("parquet", {"tags": ["a"], "created": datetime(2027, 1, 2), "=sum": "=1\x07", "missing": None}),
        ("graphml", {"tags": '["a"]', "created": "2027-01-02 00:00:00", "=sum": r"=1\x07"}),
        ("csv", {"tags": '["a"]', "created": "2027-01-02 00:00:00", "'=sum": "'=1\x07", "missing": ""}),
    ],
)
def test_attributes_are_converted_to_the_types_of_each_format(tmp_path, suffix, expected):
    engine = Engine(eps=1)
    engine.insert(0, attrs={"tags": ["a"], "created": datetime(2027, 1, 2), "=sum": "=1\x07", "missing": np.nan})
    node = export_and_read_graph(engine, tmp_path, suffix).nodes["0"]
    assert int(node.pop("cluster")) == 0
    assert node == expected


def test_formulas_are_escaped_and_numbers_are_not():
    stream = io.StringIO()
    write_csv(stream, ["@a"], [[cell] for cell in ("=1", " +1", "-1+1", "\tx", "\r=1", "-1.5", -1e-9, "a=b")])
    cells = [cell for (cell,) in csv.reader(io.StringIO(stream.getvalue()))]
    assert cells == ["'@a", "'=1", "' +1", "'-1+1", "'\tx", "'\r'=1", "-1.5", "-1e-09", "a=b"]


def test_failed_export_preserves_existing_files(tmp_path, monkeypatch):
    def write_until_disk_full(stream, header, rows):
        write_csv(stream, header, rows)
        if "source" in header:
            raise OSError("no space left")

    engine = Engine(eps=2)
    engine.insert_many([0, 1])
    engine.export(tmp_path / "g.CSV")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert before.keys() == {"g.nodes.CSV", "g.edges.CSV"}
    engine.insert(2)
    monkeypatch.setattr(exporter, "write_csv", write_until_disk_full)
    with pytest.raises(OSError, match="no space"):
        engine.export(tmp_path / "g.CSV")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_only_parquet_needs_pyarrow(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    engine = Engine(eps=2)
    engine.insert_many([0, 1])
    assert [export_and_read_graph(engine, tmp_path, suffix).size() for suffix in ("csv", "graphml")] == [1, 1]
    with pytest.raises(ImportError, match=r"incluster\[parquet\]"):
        engine.export(tmp_path / "g.parquet")


def test_rejected_export_names_the_cause_and_writes_nothing(tmp_path):
    engine = Engine(eps=1, max_edges=10)
    engine.insert_many(np.zeros(100))
    with pytest.raises(InputError, match=r"\.graphml, \.csv, \.parquet or \.geojson"):
        engine.export(tmp_path / "g.json")
    with pytest.raises(FileNotFoundError, match=r"directory .* does not exist"):
        engine.export(tmp_path / "absent" / "g.csv")
    with pytest.raises(LimitError, match="max_edges"):
        engine.export(tmp_path / "g.csv")
    with pytest.raises(InputError, match="with eps"):
        Engine().export(tmp_path / "g.csv")
    assert list(tmp_path.iterdir()) == []


def test_export_preserves_file_permissions(tmp_path):
    path = tmp_path / "g.graphml"
    path.touch(0o600)
    Engine(1).export(path)
    assert path.stat().st_size > 0
    assert path.stat().st_mode & 0o777 == 0o600


def format_csv(rows):
    stream = io.StringIO()
    write_csv(stream, ["key", "text"], rows)
    return stream.getvalue()


@pytest.mark.parametrize("suffix", ["nodes", "edges"])
def test_formula_keys_are_escaped(tmp_path, suffix):
    engine = Engine(eps=1.5)
    engine.insert_many(range(2), ["a;=1+1;", "＝1+1"])
    engine.export(tmp_path / "g.csv")
    cells = {cell for row in read_rows(tmp_path / f"g.{suffix}.csv") for cell in row.values()}
    assert cells >= {"a;'=1+1;", "'＝1+1"}


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula_under_any_delimiter(delimiter):
    signs = tuple("=+-@＝＋－＠")
    parts = ["", "a;", "a\t", "a\n", "a\r", "a,", 'a;"'], ["", " ", "\u3000"], signs
    texts = [f"{''.join(part)}A1;" for part in itertools.product(*parts)]
    document = format_csv([[1, text] for text in texts])
    rows = csv.reader(io.StringIO(document, newline=""), delimiter=delimiter)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(signs)] == []


def test_distinct_texts_have_distinct_cells():
    texts = ["".join(part) for length in range(6) for part in itertools.product("'=;\r\n\" ", repeat=length)]
    rows = csv.DictReader(io.StringIO(format_csv([[1, text] for text in texts]), newline=""))
    assert len({row["text"] for row in rows}) == len(texts)


def test_csv_preserves_empty_text_and_carriage_returns():
    assert format_csv([[1, ""], [2, None], [3, "a\r\nb"]]) == 'key,text\n1,""\n2,\n3,"a\r\nb"\n'


def test_csv_quotes_only_where_necessary():
    assert format_csv([["a", ""], ['b"', "c,d"], ["e\r", 0.1]]) == 'key,text\na,""\n"b""","c,d"\n"e\r",0.1\n'


def test_csv_row_with_one_null_is_not_a_blank_line():
    stream = io.StringIO()
    write_csv(stream, ["key"], [[None]])
    assert stream.getvalue() == 'key\n""\n'


def test_graphml_uses_xml_schema_infinities(tmp_path):
    engine = Engine(eps=1)
    engine.insert(0, attrs={"high": np.inf, "low": -np.inf})
    assert export_and_read_graph(engine, tmp_path, "graphml").nodes["0"] == {
        "cluster": 0,
        "high": np.inf,
        "low": -np.inf,
    }
    document = (tmp_path / "g.graphml").read_text()
    assert ">INF<" in document
    assert ">-INF<" in document


@pytest.mark.parametrize("suffix", ["csv", "graphml"])
def test_list_with_non_finite_floats_is_valid_json(tmp_path, suffix):
    engine = Engine(eps=1)
    engine.insert(0, attrs={"list": [np.inf, -np.inf], "dict": {"a": np.nan, "b": "NaN Infinity"}})
    node = export_and_read_graph(engine, tmp_path, suffix).nodes["0"]
    assert json.loads(node["list"], parse_constant=pytest.fail) == ["Infinity", "-Infinity"]
    assert json.loads(node["dict"], parse_constant=pytest.fail) == {"a": "NaN", "b": "NaN Infinity"}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_zoned_timestamps_are_exported_as_utc(tmp_path, suffix):
    zoned, naive = datetime(2027, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), datetime(2027, 1, 1)
    engine = Engine(eps=1)
    engine.insert_many([0, 5], attrs=[{"zoned": zoned, "list": [pd.Timestamp(zoned)], "naive": naive}, None])
    node = export_and_read_graph(engine, tmp_path, suffix).nodes["0"]
    if suffix == "parquet":
        assert parquet.read_schema(tmp_path / "g.nodes.parquet").field("zoned").type.tz == "UTC"
        assert (node["zoned"], node["list"], node["naive"]) == (naive.replace(tzinfo=UTC), [zoned], naive)
    else:
        expected = "2027-01-01 00:00:00+00:00"
        assert (node["zoned"], node["list"], node["naive"]) == (expected, f'["{expected}"]', "2027-01-01 00:00:00")
