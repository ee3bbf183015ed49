from pathlib import Path

import numpy as np
import pytest

POINTS = np.random.default_rng(5).random((60, 2))
TABLE = "name,at,x,=y\n@far,5,9,9\n=a,10,1,0\nb,30,0,0\nc,20,2,0\n"


@pytest.mark.parametrize(
    "options",
    [
        "--eps 0.1",
        "--eps 0.1 --min-size 4",
        "--k 5 --method average",
        "--k 5 --method heads",
        "--k 5 --method kmeans",
        "--k 5 --window 40 --batch 1 --db a.db",
    ],
)
def test_summary_describes_labels_of_same_command(cli, options):
    np.savetxt("a.csv", POINTS)
    keys, labels = np.array(cli(f"run a.csv {options}").rows, int).T
    rows = cli(f"run a.csv {options} --summary --json").json_lines
    assert sorted(row["cluster"] for row in rows) == sorted(set(labels) - {-1})
    assert [row["size"] for row in rows] == sorted((row["size"] for row in rows), reverse=True)
    for row in rows:
        members = keys[labels == row["cluster"]]
        assert row["size"] == len(members)
        assert row["representative"] in members
        assert [row["centroid_1"], row["centroid_2"]] == pytest.approx(POINTS[members].mean(axis=0))


def test_summary_names_centroid_columns_and_escapes_keys(cli):
    Path("a.csv").write_text(TABLE)
    expected = (
        "cluster,size,representative,first_time,last_time,centroid_x,centroid_=y\n"
        "1,3,'=a,10,30,1.0,0.0\n"
        "0,1,'@far,5,5,9.0,9.0\n"
    )
    command_line = "run a.csv --eps 1.5 --key name --time at --summary"
    assert cli(command_line).out == expected
    assert cli(command_line, "--json").json_lines[0]["representative"] == "=a"
    assert cli(command_line, "--db", "a.db", "--batch", 1).out == cli("run --db a.db --summary").out == expected


def test_summary_of_distance_matrix_has_no_centroid(cli):
    result = cli("run - --metric precomputed --eps 1.5 --summary", pipe=["0,1,2\n1,0,1\n2,1,0\n"])
    assert result.out == "cluster,size,representative\n0,3,1\n"


def test_summary_of_empty_input_has_only_header(cli):
    assert cli("run - --height 1 --summary", pipe=["x,y\n"]).out == "cluster,size,representative\n"
