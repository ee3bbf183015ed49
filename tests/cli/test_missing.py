from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from incluster import Engine

EXPECTED_ROWS = [["1", "0"], ["3", "0"], ["5", "1"]]


@pytest.mark.parametrize("options", ["", "--db p.db", "--batch 1", "--batch 2 --db p.db", "--window 9"])
@pytest.mark.parametrize("name", ["p.csv", "p.jsonl", "vectors.jsonl", "p.npy", "p.parquet", "vectors.parquet"])
def test_skipped_rows_are_counted_and_keep_their_indices(cli, name, options):
    points = np.array([[np.nan, 1], [0, 0], [2, np.nan], [1, 0], [np.nan, np.nan], [5, 5]])
    Path("p.csv").write_text("x,y\n,1\n0,0\n2\n1,0\nNA,nan\n5,5\n")
    Path("p.jsonl").write_text('{"x":null,"y":1}\n{"x":0,"y":0}\n{"x":2}\n{"x":1,"y":0}\n{"x":NaN}\n{"x":5,"y":5}\n')
    np.save("p.npy", points)
    pd.DataFrame(points, columns=["x", "y"]).to_parquet("p.parquet")
    vectors = pd.DataFrame({"v": [None, [0, 0], [2, None], [1, 0], None, [5, 5]]})
    vectors.to_parquet("vectors.parquet")
    vectors.to_json("vectors.jsonl", orient="records", lines=True)
    assert cli(f"run {name} --eps 2 {options}").status == 1
    result = cli(f"run {name} --eps 2 --missing skip {options}")
    assert result.rows == EXPECTED_ROWS
    assert "skipped 3 rows with a missing value" in result.err


def test_missing_key_time_or_weight_skips_row(cli):
    Path("p.csv").write_text("k,t,w,x\nNA,1,1,0\n,2,1,0\nb,NaT,1,0\nc,3,,0\nd,4,2,9\n")
    command = "run p.csv --eps 2 --key k --time t --weight w --max-age 1h"
    assert "line 5: column 'w' is empty" in cli(command).err
    result = cli(f"{command} --missing skip")
    assert result.rows == [["NA", "0"], ["d", "1"]]
    assert "line 3 is the first" in result.err


@pytest.mark.parametrize("cell", ["abc", "inf"])
def test_malformed_value_is_not_skipped(cli, cell):
    result = cli("run - --eps 2 --missing skip", pipe=[f"x,y\n0,0\n,1\n1,{cell}\n2,2\n"])
    assert result.status == 1
    assert "line 4" in result.err


def test_hashes_stay_exact(cli):
    pd.DataFrame({"h": pd.array([2**63, None, 2**63 + 1], "UInt64")}).to_parquet("p.parquet")
    Path("p.csv").write_text(f"h\n{2**63}\nNA\n{2**63 + 1}\n")
    for name in "p.csv", "p.parquet":
        assert cli(f"run {name} --metric bit_hamming --eps 1 --missing skip").rows == [["0", "0"], ["2", "1"]]


def test_total_and_eps_suggestion_ignore_skipped_values(cli):
    Path("p.csv").write_text("name,x,y\na,1,\nb,2,2\nc,4,2\nTotal,7,4\n")
    assert cli("run p.csv --eps 1 --key name --missing skip").rows == [["b", "0"], ["c", "1"]]
    assert "with --eps 3" in cli("run p.csv --missing skip").err


def test_events_resume_after_skipped_rows(cli):
    lines = ["x,y\n", "0,0\n", "1,\n", "9,9\n", ",1\n", "20,20\n"]
    command = "run - --eps 2 --missing skip --events --db p.db"
    assert [event["after"] for event in cli(command, pipe=lines[:5]).json_lines] == [0, 2]
    assert [event["after"] for event in cli(command, pipe=lines).json_lines] == [4]


@pytest.mark.parametrize(("key_option", "expected_keys"), [("--key name", ["a", "b", "ab"]), ("", [0, 1, 2])])
def test_skipped_partial_line_is_completed_without_removing_a_point(cli, key_option, expected_keys):
    for text in "name,x,y\na,0,0\nb,1,1\na", "name,x,y\na,0,0\nb,1,1\nab,5,5\n":
        Path("p.csv").write_text(text)
        assert cli(f"run p.csv --eps 2 --missing skip --db p.db {key_option}").status == 0
    with Engine.open("p.db") as engine:
        assert engine.keys() == expected_keys


@pytest.mark.parametrize("skipped_count", [1, 2, 5])
def test_inputs_that_start_with_skipped_rows_are_identified(cli, skipped_count):
    def write_input(name, first_value, row_count):
        rows = "".join(f"{first_value + index}.5,0.5\n" for index in range(row_count))
        Path(name).write_text("x,y\n" + "NA,0.5\n" * skipped_count + rows)

    write_input("a.csv", 0, 3)
    write_input("b.csv", 10, 3)
    write_input("renamed_a.csv", 0, 4)
    for name, expected_count in ("a.csv", 3), ("b.csv", 6), ("renamed_a.csv", 7), ("b.csv", 7):
        assert len(cli(f"run {name} --eps 2 --missing skip --db p.db").rows) == expected_count
