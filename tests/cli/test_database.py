import json
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from incluster import Engine
from incluster.cli import checkpoint

POINTS = np.random.default_rng(2).random((50, 2)).round(6)
LINES = ["kind,x,y\n", *(f"k{index % 3},{x},{y}\n" for index, (x, y) in enumerate(POINTS))]


def write_input(lines, name="a.csv"):
    Path(name).write_text("".join(lines))


def read_stored_points():
    with Engine.open("a.db", read_only=True) as engine:
        return engine.points().tolist()


def test_clusters_keep_their_stored_ids(cli):
    write_input(["10\n", "0\n", "2\n"])
    assert cli("run a.csv --eps 1.5 --window 3 --db a.db").labels == [0, 1, 2]
    write_input(["10\n", "0\n", "2\n", "20\n"])
    assert cli("run a.csv --db a.db").rows == cli("run --db a.db").rows == [["1", "1"], ["2", "2"], ["3", "3"]]
    assert cli("run --db a.db --k 2").labels == [0, 0, 1]


@pytest.mark.parametrize("batch", [1, 3, 1000])
def test_growing_file_is_ingested_exactly_once(cli, batch):
    for row_count in (1, 1, 2, 7, 8, 8, 9, 33, 50, 50):
        write_input(LINES[: row_count + 1])
        assert len(cli(f"run a.csv --eps 0.1 --db a.db --batch {batch}").rows) == row_count
    assert read_stored_points() == POINTS.tolist()


def test_interrupted_input_resumes_under_any_path_or_layout(cli):
    assert cli("run - --eps 0.1 --db a.db", pipe=[*LINES[:12], KeyboardInterrupt()]).status == 130
    assert read_stored_points() == POINTS[:11].tolist()
    write_input([line.replace(",", ";").replace(".", ",") for line in LINES[:30]] + ["k,oops\n"])
    assert cli("run a.csv --db a.db").status == 1
    write_input([line.replace(",", ";").replace(".", ",") for line in LINES[:30]])
    assert "skipping 11 rows" in cli("run a.csv --db a.db").err
    write_input(LINES, "b.csv")
    assert "skipping 29 rows" in cli("run b.csv --db a.db").err
    assert read_stored_points() == POINTS.tolist()


def test_each_input_file_has_its_own_checkpoint(cli):
    write_input(LINES[:21])
    write_input(LINES[:1] + LINES[21:], "b.csv")
    cli("run a.csv --eps 0.1 --db a.db")
    assert "b.csv is new to a.db" in cli("run b.csv --db a.db").err
    for name in ("a.csv", "b.csv"):
        assert "skipping" in cli(f"run {name} --db a.db").err
    assert read_stored_points() == POINTS.tolist()


@pytest.mark.parametrize(
    ("changed_lines", "cause"),
    [
        ([LINES[0], *LINES[2:]], "line 2 differs"),
        ([*LINES[:6], "k0,9,9\n", *LINES[7:]], "rows 5 to 8"),
        ([*LINES[:50], LINES[50].replace("k", "other")], "rows 33 to 50"),
        (LINES[:40], "it has 39 of the 50 rows"),
        (LINES[:1], "it has no rows"),
    ],
)
def test_changed_file_is_rejected_without_append(cli, changed_lines, cause):
    write_input(LINES)
    cli("run a.csv --eps 0.1 --db a.db")
    write_input(changed_lines)
    status, _, message = cli("run a.csv --db a.db")
    assert (status, read_stored_points()) == (1, POINTS.tolist())
    assert cause in message
    assert len(cli("run a.csv --db a.db --append").rows) == 50 + len(changed_lines) - 1
    if len(changed_lines) > 1:
        assert len(cli("run a.csv --db a.db").rows) == 50 + len(changed_lines) - 1
        assert len(cli("run a.csv --db a.db --append").rows) == 50 + 2 * (len(changed_lines) - 1)


@pytest.mark.parametrize("options", ["", "--batch 1", "--window 3", "--key name"])
def test_file_truncated_at_any_byte_resumes_correctly(cli, options):
    text = "x,y,name\n" + "".join(f"{x:.2f},{y:.2f},n{index}-{index}\n" for index, (x, y) in enumerate(POINTS[:6]))
    for end in range(text.index("n0-0") + 4, len(text) + 1):
        write_input(text[:end])
        result = cli(f"run a.csv --eps 0.1 --columns x,y --db a.db {options}")
        assert result.status == 0 or re.search("is empty|key is missing", result.err)
    expected_result = cli(f"run a.csv --eps 0.1 --columns x,y --db expected.db {options}")
    assert [key for key, _ in result.rows] == [key for key, _ in expected_result.rows]
    with Engine.open("a.db") as engine, Engine.open("expected.db") as expected:
        assert np.array_equal(engine.points(), expected.points())
        assert list(map(engine.attrs, engine)) == list(map(expected.attrs, expected))


def test_inputs_with_equal_first_rows_are_distinguished(cli):
    write_input(["0\n1\n2\n"])
    write_input(["0\n5\n6\n"], "b.csv")
    for name in ("a.csv", "b.csv", "a.csv", "b.csv"):
        assert cli(f"run {name} --eps 1 --db a.db").status == 0
    assert "skipping 3 rows" in cli("run - --db a.db", pipe=["0\n1\n2\n"]).err
    assert read_stored_points() == [[0], [1], [2], [0], [5], [6]]


def test_unterminated_row_from_pipe_is_not_replaced(cli):
    cli("run - --eps 1 --db a.db", pipe=["0\n0\n1"])
    assert "differs in rows 3 to 3" in cli("run - --db a.db", pipe=["0\n0\n2"]).err
    assert read_stored_points() == [[0], [0], [1]]


def test_oldest_pipe_checkpoints_are_evicted(cli, monkeypatch):
    monkeypatch.setattr(checkpoint, "_MAX_PIPE_CHECKPOINTS", 2)
    write_input(["-1\n"])
    cli("run a.csv --eps 1 --db a.db")
    for x in range(5):
        cli("run - --db a.db", pipe=[f"{x}\n"])
    records = json.loads(cli("info a.db").out)["inputs"]
    assert [record["path"] is None for record in records] == [False, True, True, True]
    assert "skipping" in cli("run - --db a.db", pipe=["2\n"]).err


def test_method_defaults_to_stored_linkage(cli):
    write_input(["0\n", "2\n", "5\n"])
    assert cli("run a.csv --eps 4 --method complete --db a.db").labels == cli("run a.csv --db a.db").labels == [0, 0, 1]


def test_integer_keys_and_unsampled_json_fields_are_stored(cli):
    cli("run - --eps 1 --key k --db a.db", pipe=["k,x\n7,0\n007,1\n"])
    cli("run - --db a.db", pipe=['{"x": 2}\n', '{"x": 3, "tags": ["a"]}\n'])
    with Engine.open("a.db") as engine:
        assert (engine.keys(), engine.attrs(9)) == ([7, "007", 8, 9], {"tags": ["a"]})


def test_run_incompatible_with_database_is_rejected(cli):
    write_input(LINES)
    cli("run a.csv --eps 0.1 --db a.db")
    assert "eps" in cli("run a.csv --eps 0.2 --db a.db").err.splitlines()[-1]
    assert "reading options" in cli("run a.csv --columns y,x --db a.db").err
    with Engine.open("a.db") as engine:
        assert cli("run a.csv --db a.db").status == 1
        assert len(cli("run --db a.db").rows) == 50
        with engine.transaction(offset=17):
            engine.remove(0)
    assert "another program's offset" in cli("run a.csv --db a.db").err
    cli("run a.csv --k 2 --db b.db")
    assert "created without --eps" in cli("run --db b.db --method complete").err


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_other_columns_become_attributes(cli, name):
    frame = pd.DataFrame({"x": [0, 1], "zip": ["02139", "10115"], "people": [7.5, None], "kind": [None, "=1+1"]})
    frame.to_csv("a.csv", index=False)
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    cli(f"run {name} --eps 2 --columns x --db a.db")
    with Engine.open("a.db") as engine:
        assert engine.attrs(0) == {"zip": "02139", "people": 7.5}
        assert engine.attrs(1) == {"zip": "10115", "kind": "=1+1"}


def test_query_parameters_are_bound_as_values(cli):
    write_input(["kind,x\n", "=1+1,0\n", "' OR true //,1\n", "12,5\n", "b,7\n", "c,9\n"])
    cli("run a.csv --eps 2 --columns x --db a.db")
    query = "MATCH (p:Point) WHERE p.kind = $kind RETURN p.key AS key"
    assert cli("query a.db", query, "--param", "kind=' OR true //").out == "key\n1\n"
    assert cli("query a.db", query, "--text", "kind=12", "--json").json_lines == [{"key": 2}]
    edge_query = (
        "MATCH (a:Point)-[e:NEAR]-(b:Point) WHERE e.distance < $max_distance AND b.key = 1 RETURN a.kind, [e.distance]"
    )
    assert cli("query a.db", edge_query, "--param", "max_distance=1.5").rows == [["'=1+1", "[1.0]"]]
    status, _, message = cli("query a.db", "MATCH (")
    assert (status, message.count("\n")) == (1, 1)


def test_info_and_export_describe_database(cli):
    write_input(LINES)
    cluster_count = len(set(cli("run a.csv --eps 0.1 --db a.db").labels))
    info = json.loads(cli("info a.db").out)
    assert (info["points"], info["settings"]["eps"]) == (50, 0.1)
    assert info["inputs"] == [{"path": str(Path("a.csv").resolve()), "rows": 50}]
    assert cli("export a.db a.graphml").status == 0
    assert nx.number_connected_components(nx.read_graphml("a.graphml")) == cluster_count


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


def test_non_finite_values_are_valid_json(cli):
    with Engine.open("a.db", eps=np.inf) as engine:
        engine.insert([0], attrs={"low": -np.inf, "range": [0.5, np.inf]})
    assert parse_strict_json(cli("info a.db").out)["settings"]["eps"] == "Infinity"
    query = "MATCH (p:Point) RETURN p.low AS low, [p.low, 0.5] AS pair, 0.0 / 0.0 AS ratio"
    expected = {"low": "-Infinity", "pair": ["-Infinity", 0.5], "ratio": "NaN"}
    assert parse_strict_json(cli("query a.db --json", query).out) == expected
    assert parse_strict_json(cli("query a.db", query).rows[0][1]) == expected["pair"]


@pytest.mark.parametrize("text", ["y,x\n4,3\n", "Y;extra;X\n4;9;3\n", '{"y": 4, "x": 3}\n', "3,4\n"])
def test_later_input_is_matched_by_column_name(cli, text):
    cli("run - --eps 1 --db a.db", pipe=["x,y\n1,2\n"])
    assert cli("run - --db a.db", pipe=[text]).status == 0
    assert read_stored_points() == [[1, 2], [3, 4]]


def test_other_column_names_need_columns_option(cli):
    cli("run - --eps 1 --db a.db", pipe=["x,y\n1,2\n"])
    assert "coordinates are x, y" in cli("run - --db a.db", pipe=["b,a\n4,3\n"]).err
    assert "coordinates are x, y" in cli("run - --db a.db --columns 1,2", pipe=["y,x\n4,3\n"]).err
    assert cli("run - --db a.db --columns a,b", pipe=["b,a\n4,3\n"]).status == 0
    assert read_stored_points() == [[1, 2], [3, 4]]


def test_column_options_are_stored(cli):
    write_input(["name,t,x,weight\n", "a,1000,0,7\n"])
    cli("run a.csv --eps 1 --key name --time t --time-format ms --max-age 5 --columns x --db a.db")
    write_input(["name,t,x,weight\n", "a,1000,0,7\n", "b,4000,3,7\n"])
    assert cli("run a.csv --db a.db").rows == [["a", "0"], ["b", "1"]]
    result = cli("run - --db a.db --upsert", pipe=["weight,x,t,name\n1,9,7000,c\n"])
    assert [key for key, _ in result.rows] == ["b", "c"]
    assert read_stored_points() == [[3], [9]]


def test_offset_without_schema_is_resumed(cli):
    write_input(LINES[:10])
    cli("run a.csv --eps 0.1 --db a.db")
    with Engine.open("a.db") as engine:
        offset = {name: value for name, value in engine.offset.items() if name != "schema"}
        with engine.transaction(offset):
            pass
    write_input(LINES)
    assert "skipping 9 rows" in cli("run a.csv --db a.db").err
    assert read_stored_points() == POINTS.tolist()


def test_file_is_matched_to_columns_of_earlier_frame(cli):
    with Engine.open("a.db", eps=1) as engine:
        engine.insert_many(pd.DataFrame({"x": [1], "y": [2]}))
    cli("run - --db a.db", pipe=["y,x\n4,3\n"])
    assert read_stored_points() == [[1, 2], [3, 4]]


def test_frame_is_matched_to_columns_of_earlier_file(cli):
    cli("run - --eps 1 --db a.db", pipe=["x,y\n1,2\n"])
    with Engine.open("a.db") as engine:
        engine.insert_many(pd.DataFrame({"y": [4], "x": [3]}))
    assert read_stored_points() == [[1, 2], [3, 4]]
