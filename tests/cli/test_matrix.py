import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

CYCLE_MATRIX = "0,1,2,1\n1,0,1,2\n2,1,0,1\n1,2,1,0\n"


def create_distances(size):
    return squareform(pdist(np.random.default_rng(size).random((size, 3)) * 9).round(4))


def create_distinct_distances(size):
    """Perturb the rounded distances, so that the dendrogram has no ties."""
    offsets = np.arange(size) * np.pi * 1e-6
    return create_distances(size) + np.add.outer(offsets, offsets) * (1 - np.eye(size))


def join_rows(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def label_rows(rows, labels):
    return [[label, *row] for label, row in zip(labels, rows, strict=True)]


def slice_lower(matrix, has_diagonal):
    return [row[: index + has_diagonal] for index, row in enumerate(matrix)]


def slice_upper(matrix, has_diagonal):
    return [row[index + 1 - has_diagonal :] for index, row in enumerate(matrix)]


def mask_lower(matrix, has_diagonal):
    return np.where(np.tri(len(matrix), k=-has_diagonal, dtype=bool), np.nan, matrix)


UNLABELED_WRITERS = {
    "square": join_rows,
    "spaces": lambda matrix: "# distances\n" + join_rows(matrix, " "),
    "decimal_commas": lambda matrix: join_rows(matrix, ";").replace(".", ","),
    "lower": lambda matrix: join_rows(slice_lower(matrix, 0)),
    "lower_trailing_commas": lambda matrix: join_rows([*row, ""] for row in slice_lower(matrix, 0)),
    "lower_diagonal": lambda matrix: join_rows(slice_lower(matrix, 1), " "),
    "upper": lambda matrix: join_rows(slice_upper(matrix, 0)),
    "upper_diagonal": lambda matrix: join_rows(slice_upper(matrix, 1), "\t"),
    "upper_empty_cells": lambda matrix: join_rows(mask_lower(matrix, 0)).replace("nan", ""),
    "zero_filled": lambda matrix: join_rows(np.tril(matrix)),
    "pandas_default": lambda matrix: pd.DataFrame(matrix).to_csv(),
    "pandas_no_index": lambda matrix: pd.DataFrame(matrix).to_csv(index=False),
    "pandas_no_header": lambda matrix: pd.DataFrame(matrix).to_csv(header=False),
    "json_lines": lambda matrix: "".join(f"{json.dumps(row)}\n" for row in matrix.tolist()),
}
LABELED_WRITERS = {
    "pandas": lambda matrix, names: pd.DataFrame(matrix, names, names).to_csv(),
    "corner": lambda matrix, names: (
        "Road distances\n\n" + pd.DataFrame(matrix, names, names).to_csv(index_label="city")
    ),
    "header": lambda matrix, names: join_rows([names, *matrix]),
    "rows": lambda matrix, names: join_rows(label_rows(matrix, names)),
    "r_table": lambda matrix, names: join_rows([names, *label_rows(matrix, names)], " "),
    "r_dist": lambda matrix, names: join_rows([names[:-1], *label_rows(slice_lower(matrix, 0), names)[1:]], " "),
    "phylip": lambda matrix, names: join_rows([[len(matrix)], *label_rows(matrix, names)], " "),
    "phylip_lower": lambda matrix, names: join_rows([[len(matrix)], *label_rows(slice_lower(matrix, 0), names)], " "),
    "upper": lambda matrix, names: pd.DataFrame(mask_lower(matrix, 1), names, names).to_csv(),
    "lower": lambda matrix, names: pd.DataFrame(mask_lower(matrix, 0).T, names, names).to_csv(),
}


def assert_matrix_is_read(cli, file_name, distances, keys):
    rejected_result = cli(f"dendrogram {file_name}")
    assert (rejected_result.status, rejected_result.out) == (1, "")
    assert "--metric precomputed" in rejected_result.err
    rows = cli(f"dendrogram {file_name} --metric precomputed --method average").rows
    assert np.allclose([[*map(float, row[:4])] for row in rows], linkage(squareform(distances), "average"))
    assert [key for key, _ in cli(f"run {file_name} --metric precomputed --k 2").rows] == list(map(str, keys))


@pytest.mark.parametrize("size", [5, 230])
@pytest.mark.parametrize("layout", UNLABELED_WRITERS)
def test_unlabeled_matrix_needs_precomputed(cli, layout, size):
    distances = create_distinct_distances(size)
    Path("a.txt").write_text(UNLABELED_WRITERS[layout](distances))
    assert_matrix_is_read(cli, "a.txt", distances, range(size))


@pytest.mark.parametrize("size", [5, 230])
@pytest.mark.parametrize("layout", LABELED_WRITERS)
def test_labeled_matrix_has_labels_as_keys(cli, layout, size):
    distances = create_distinct_distances(size)
    names = [f"p{index}" for index in range(size)]
    Path("a.txt").write_text(LABELED_WRITERS[layout](distances, names))
    assert_matrix_is_read(cli, "a.txt", distances, names)


def test_matrix_is_read_from_binary_formats(cli):
    distances = create_distances(6)
    np.save("a.npy", distances)
    np.save("condensed.npy", squareform(distances))
    pd.DataFrame(distances).add_prefix("p").to_parquet("a.parquet")
    assert_matrix_is_read(cli, "a.npy", distances, range(6))
    assert_matrix_is_read(cli, "a.parquet", distances, range(6))
    assert cli("dendrogram condensed.npy --metric precomputed") == cli("dendrogram a.npy --metric precomputed")


@pytest.mark.parametrize("command", ["run - --eps 1.5", "dendrogram -", "heads - --k 2", "barcode - --eps inf"])
def test_each_command_rejects_matrix_as_points(cli, command):
    result = cli(command, pipe=[CYCLE_MATRIX])
    assert (result.status, result.out) == (1, "")
    assert "--metric precomputed, or --metric euclidean" in result.err
    assert cli(f"{command} --metric precomputed", pipe=[CYCLE_MATRIX]).rows


def test_metric_option_selects_distances_or_points(cli):
    Path("a.csv").write_text(CYCLE_MATRIX)
    assert cli("barcode a.csv --eps inf --metric precomputed").rows[-1] == ["1", "1.0", "2.0"]
    assert [row[2] for row in cli("heads a.csv --k 2 --metric precomputed").rows] == ["2.0", "1.0"]
    assert "with --eps 1.5" in cli("run a.csv --metric precomputed").err
    for option in ("--metric euclidean", "--columns 1,2,3,4"):
        assert cli(f"barcode a.csv --eps inf {option}").rows[-1] == ["1", "2.0", str(8**0.5)]


@pytest.mark.parametrize("text", ["0,1\n1,0\n", "0,0,0\n1,0,0\n1,1,0\n", "0,0,0\n" * 3, "0,1,2\n1,0,1\n2,1,0\n5,5,5\n"])
def test_small_tables_are_read_as_points(cli, text):
    assert len(cli("run - --eps 1", pipe=[text]).rows) == text.count("\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CYCLE_MATRIX.replace("1,2,1,0", "1,3,1,0"), "row 2, column 4 of the matrix is 2.0, but its transpose is 3.0"),
        (CYCLE_MATRIX.replace("0", "1"), "the diagonal must be 0"),
        (CYCLE_MATRIX.replace("2", "-2"), "which is negative"),
        (CYCLE_MATRIX.replace("1,0,1,2", "1,0,,2"), "row 2, column 3 of the matrix is missing"),
        (CYCLE_MATRIX.replace("1,0,1,2", "1,0,x,2"), "line 2: 'x' is not a number"),
        ("1,2\n3,4\n5,6\n7,8\n", "not 4 rows of 2 values"),
        (",a,b,c\nb,0,1,2\na,1,0,1\nc,2,1,0\n", "in different orders"),
        (",1,2,3\n1,,5,6\n2,5,,7\n3,6,7,\n", "--header or --no-header"),
        ("#REF!,1.5,2.5\n1.5,0,3.5\n2.5,3.5,0\n", "line 1: '#REF!' is not a number"),
        ("", "expected a distance matrix"),
    ],
)
def test_invalid_matrix_is_rejected(cli, text, message):
    result = cli("run - --k 2 --metric precomputed", pipe=[text])
    assert result.status == 1
    assert message in result.err


def test_rounding_error_is_accepted(cli):
    text = "5e-7,1,-2e-16\n1.0000001,0,1\n0,1,-1e-7\n"
    assert cli("run - --eps 0.5 --metric precomputed", pipe=[text]).labels == [0, 1, 0]


def test_numeric_labels_of_triangle_need_key(cli):
    result = cli("run - --eps 2 --metric precomputed --key 1", pipe=["7\n8,1\n9,5,5\n"])
    assert result.rows == [["7", "0"], ["8", "0"], ["9", "1"]]


def test_database_stores_matrix_and_rejects_different_one(cli):
    Path("a.csv").write_text(CYCLE_MATRIX)
    Path("b.csv").write_text(CYCLE_MATRIX.replace("2", "3"))
    expected = cli("barcode a.csv --eps inf --metric precomputed --db a.db").rows
    assert cli("barcode a.csv --db a.db").rows == cli("barcode --db a.db").rows == expected
    assert "another distance matrix" in cli("barcode b.csv --db a.db").err


def test_points_are_row_indices_if_metric_params_contains_matrix(cli):
    parameters = '{"distances": [[0, 1, 5], [1, 0, 5], [5, 5, 0]]}'
    assert cli("run - --eps 2 --metric precomputed --metric-params", parameters, pipe=["2\n0\n1\n"]).labels == [0, 1, 1]
