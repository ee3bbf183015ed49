import io
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest

from incluster import Engine
from incluster.cli import main
from incluster.cli.readers import delimited, line_buffer

POINTS = [[0.5, 1.25], [0.75, 1.5], [-3.5, 2.0], [1200.5, 1.5], [1200.25, 1.75]]
WITH_HEADER = "x,y\n" + "".join(f"{x},{y}\n" for x, y in POINTS)
HEADERLESS = WITH_HEADER.removeprefix("x,y\n")
WITH_NAMES = "name,x,y\n" + "".join(f"p,{x},{y}\n" for x, y in POINTS)
EXPECTED_OUTPUT = "key,cluster\n0,0\n1,0\n2,1\n3,2\n4,2\n"


@pytest.fixture
def run_file(tmp_path, capsys):
    """Return a function that clusters `content` as a file, and returns stdout on success and stderr on failure."""

    def cluster_file(content, *options, name="points.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["run", str(tmp_path / name), "--eps", "1", *options])
        out, err = capsys.readouterr()
        assert status == 0 or out == ""
        return out if status == 0 else err

    return cluster_file


@pytest.mark.parametrize(
    "text",
    [
        WITH_HEADER,
        HEADERLESS,
        "\ufeff" + HEADERLESS,
        WITH_HEADER.replace("\n", "\r\n"),
        WITH_HEADER.replace("\n", "\n\n,\n"),
        WITH_HEADER.replace("\n", ",\n"),
        WITH_HEADER.replace(",", "\t"),
        WITH_HEADER.replace(",", ", "),
        HEADERLESS.replace(",", "   "),
        HEADERLESS.replace(",", ";").replace(".", ","),
        HEADERLESS.replace(",", " ").replace(".", ","),
        WITH_HEADER.replace(",", ";").replace("1200", "1,200"),
        WITH_HEADER.replace("-", "−"),
        "Survey of 2026\n\n" + WITH_HEADER,
        "Survey, north\n\n" + WITH_HEADER.replace(",", ";"),
        "# x y\n" + HEADERLESS.replace(",", " "),
        "# made by savetxt\n" + HEADERLESS.replace(",", " "),
        '"x" "y"\n' + "".join(f'"row" {x} {y}\n' for x, y in POINTS),
        "x,y,\n" + HEADERLESS.replace("\n", ",a;1\n"),
        "# made by savetxt\n" + HEADERLESS,
        "x,y,place\n" + HEADERLESS.replace("\n", ',"Lot 1; north, 2 3"\n'),
        WITH_HEADER.replace("\n", "\r"),
        WITH_HEADER.rstrip(),
        "\n" * 300 + WITH_HEADER,
        "Survey\n\n" + HEADERLESS,
        "x,y\n(m),(m)\n" + HEADERLESS,
        WITH_NAMES.replace("y\n", "y\n,-,-\n"),
        WITH_NAMES.replace("p,", '"two\nlines",'),
        WITH_NAMES + "Total,2398.5,8\n",
        WITH_NAMES + "Total,2398.5,8\nAverage:,479.7,1.6\n",
        WITH_NAMES + "TOTAL,,\n",
        WITH_NAMES + "\nSource: a survey\n",
        WITH_HEADER + "# end\n",
        WITH_HEADER.replace("\n-3.5", "\nx,y\n-3.5"),
        "[Draft] Survey\n" + WITH_HEADER,
        WITH_HEADER + "Total,8\n",
        WITH_NAMES.replace(",", ";").replace(".", ",") + "Summe;2.398,5;8,0\n",
        WITH_NAMES.replace("p,", "average,"),
        "".join(f"{json.dumps(point)}\n" for point in POINTS),
        "".join(json.dumps({"x": x, "note": "a", "y": y}) + "\n" for x, y in POINTS),
        "".join(json.dumps({"xs": [x, 0], "y": y}) + "\n\n" for x, y in POINTS),
        "".join(json.dumps({"vector": point}) + "\n" for point in POINTS),
    ],
)
def test_text_layout_is_detected(run_file, text):
    assert run_file(text) == EXPECTED_OUTPUT


def test_binary_formats_are_read(run_file, tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    pd.DataFrame(POINTS, columns=["x", "y"]).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"id": range(5), "vector": POINTS}).to_parquet(tmp_path / "b.parquet")
    assert run_file(None, name="a.npy") == run_file(None, name="a.parquet") == EXPECTED_OUTPUT
    assert run_file(None, "--key", "id", name="b.parquet") == EXPECTED_OUTPUT
    assert "not a .npy" in run_file(WITH_HEADER, name="c.npy")
    assert "not readable as Parquet" in run_file(WITH_HEADER, name="c.parquet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WITH_HEADER + "1,\n", "line 7: column 'y' is empty"),
        (WITH_HEADER + "1,2,3\n", "line 7: there are 3 fields"),
        (WITH_HEADER + "\n1,abc\n", "line 8: 'abc' in column 'y'"),
        (WITH_HEADER + "nan,1\n", "line 7: a coordinate is NaN"),
        (WITH_HEADER + '"1,2\n', "line 7"),
        ("NA,NA\n" + HEADERLESS, "line 1"),
        ("x,y\nNA,NA\n" + HEADERLESS, "line 2: 'NA'"),
        (WITH_NAMES.replace("y\n", "y\nParis,-,-\n"), "line 2: '-'"),
        (WITH_NAMES + "Total,7,8\n", "line 7: 'Total' looks like a total"),
        (WITH_NAMES + "Paris\n", "line 7: column 'x' is empty, in the row that starts with 'Paris'"),
        (WITH_NAMES.replace("name,x,y", "Paris,2.5"), "line 1 may be column names or a point"),
        ("n,x\n1,0.5\n2,0.5\n3,0.5\n4,0.5\nTotal,2\n", "column 'n' looks like an id"),
        ("name x y\na 1 2\nb 3 4\nNew York 5 6\n", "line 4: there are 4 fields, but the other lines have 3; put quot"),
        ('[\n {"x": 1}\n]\n', "jq -c"),
        ("date,x\n45000,1\n45003,2\n", "column 'date' looks like a time"),
        (WITH_NAMES.encode() + "é,1,2\n".encode("cp1252"), "name it with --encoding"),
        ('[1, 2]\n[1, "a"]\n', "line 2: 'a' is not a real number"),
        ("x\n1,5\n2,5\n", "line 1"),
        ("0,1\n" + HEADERLESS, "--header or --no-header"),
        ("country,2019,2020\na,1.5,2.5\n", "--header or --no-header"),
        ("t\n1700000000000000100\n", "line 2: float64 cannot hold"),
        ("x;y\n1,200;3\n", "--decimal"),
        ("x,share\n1,5%\n2,7%\n", "line 2: '5%'"),
        ("ID,x\n7,1\n9,2\n", "column 'ID' looks like an id"),
        ("".join(f"{row},0.5\n" for row in range(1, 20)), "column 1 looks like an id"),
        ("".join(f"{row},0.5\n" for row in range(1, 5)), "column 1 looks like an id"),
        ("".join(f"{row * 37 % 101},0.5\n" for row in range(12)), "column 1 looks like an id"),
        ("n,x\n" + "".join(f"{1000 + row**2},0.5\n" for row in range(12)), "column 'n' looks like an id"),
        (",x\n7,1\n3,2\n", "column 1 looks like an id"),
        ("x,geonameid\n1,907\n2,15\n", "column 'geonameid' looks like an id"),
        ("created_at,x\n1767225600,1\n", "column 'created_at' looks like a time"),
        ("x\ty\n3.595\t8\n871\t1\n4.165\t2\n1.300\t6\n", "line 2: the '.' in '3.595' may mark decimals or thousands"),
        ("a,b\nc,d\n", "no column holds numbers"),
        ("[1, 2]\n[1, 2\n", "line 2: expected one JSON"),
        ('{"x": 1}\n\n{"x": 2}, {"x": 3}\n', "line 3: expected one JSON"),
        (WITH_HEADER + "\n\nnan,1\n", "line 9: a coordinate is NaN"),
        ('// Points\n{"x": 1}\n', "line 1: expected one JSON"),
        ('"x" "y"\n"1" 4 53\n"2" 5 63\n', "column 1 looks like an id"),
        ("[[1, 2], [3, 4]]\n", "one point on each line"),
        ('{"x": 1, "y": 2}\n{"x": 1}\n', "line 2: field 'y' is missing"),
        (WITH_HEADER.encode("utf-16"), "--encoding"),
        (None, "No such file"),
    ],
)
def test_error_describes_invalid_or_ambiguous_input(run_file, text, message):
    assert message in run_file(text)


@pytest.mark.parametrize("keys", [["b_1"], ["b", "7", "é"], ["b", "a,c", 'd"', "e\nf"]])
@pytest.mark.parametrize("options", ["", "--upsert", "--batch 2"])
def test_keys_round_trip(cli, keys, options):
    text = pd.DataFrame({"key": keys, "x": np.arange(len(keys)) * 2.5}).to_csv(index=False)
    expected = [[key, str(row)] for row, key in enumerate(keys)]
    assert cli(f"run - --eps 1 --key key {options}", pipe=[text]).rows == expected


def test_key_columns_and_window_options(run_file):
    text = "Name,x,weight\n007,0,5\n=1+1,0.5,90\n-3,9,5\n"
    assert run_file(text, "--key", "name", "--columns", "X") == "key,cluster\n007,0\n'=1+1,0\n-3,1\n"
    assert run_file(text, "--columns", "2", "--window", "2") == "key,cluster\n1,0\n2,1\n"
    assert "line 4: key 5 is given twice; with --upsert" in run_file(text, "--key", "weight", "--columns", "x")
    assert "the columns are Name, x, weight" in run_file(text, "--columns", "z")


@pytest.mark.parametrize(("separator", "options"), [(".", ["--decimal", ","]), (",", ["--decimal", "."]), ("\xa0", [])])
def test_integers_with_thousands_separators(run_file, separator, options):
    text = "x;y\n1_000;1\n1000;1\n1;1\n2_000_000;1\n2000000;1\n".replace("_", separator)
    assert run_file(text, *options) == "key,cluster\n0,0\n1,0\n2,1\n3,2\n4,2\n"


@pytest.mark.parametrize("text", ["humid,x\n0.5,1\n0.7,1\n", "1.250\t2.500\n1.251\t2.400\n", "0,0.5\n0.5,0.5\n"])
def test_numeric_coordinates_are_not_reported_as_ambiguous(run_file, text):
    assert run_file(text) == "key,cluster\n0,0\n1,0\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_selects_decoder(run_file, encoding):
    assert run_file("n,x\r\né,1\r\n".encode(encoding), "--key", "n", "--encoding", encoding) == "key,cluster\né,0\n"


def test_one_column_with_decimal_commas(run_file):
    assert run_file("1,5\n2,25\n7,0\n", "--decimal", ",") == "key,cluster\n0,0\n1,0\n2,1\n"


@pytest.mark.parametrize("names", ["lon,lat", "LON_DEG,LAT_DEG", "decimalLongitude,decimalLatitude"])
def test_longitude_column_may_precede_latitude(run_file, names):
    assert run_file(f"{names}\n0,89.999\n120,89.999\n", "--metric", "haversine") == "key,cluster\n0,0\n1,0\n"


@pytest.mark.parametrize("other", ["", "id", "population"])
def test_latitude_and_longitude_are_found_among_other_numbers(cli, other):
    result = cli("run - --eps 1 --metric haversine", pipe=[f"{other},lon,lat\n0,0,89.999\n1,120,89.999\n"])
    assert result.labels == [0, 0]
    assert "the coordinates are columns 'lat', 'lon'; ignoring column" in result.err


@pytest.mark.parametrize("preamble", ["Cities, towns, and villages\n", "Place,Position,Position\n", "#"])
def test_header_is_row_that_names_key_column(run_file, preamble):
    assert run_file(preamble + "City,x,y\na,0,0\nb,5,5\n", "--key", "city") == "key,cluster\na,0\nb,1\n"


def test_point_may_equal_numeric_header(run_file):
    assert run_file("0,1\n0,1\n5,5\n,\n0,1\n", "--header") == "key,cluster\n0,0\n1,1\n2,0\n"


def test_window_spans_batches_of_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"".join(b"%d\n" % x for x in range(120_000)))))
    assert main(["run", "-", "--eps", "1.5", "--window", "2"]) == 0
    assert capsys.readouterr().out == "key,cluster\n119998,0\n119999,0\n"


def test_totals_option_keeps_or_skips_row(run_file):
    text = WITH_NAMES + "Total,7,8\n"
    assert run_file(text, "--totals", "skip") == EXPECTED_OUTPUT
    assert run_file(text, "--totals", "keep") == EXPECTED_OUTPUT + "5,3\n"


def test_skipped_rows_and_columns_are_reported(cli, tmp_path):
    (tmp_path / "a.csv").write_text(WITH_NAMES.replace("y\n", "y\n,m,m\n") + "Total,2398.5,8\nNote: metres\n")
    diagnostics = cli("run a.csv --eps 1").err
    assert "the data starts on line 3, below 1 line of titles or units" in diagnostics
    assert "the coordinates are columns 'x', 'y'; ignoring column 'name'" in diagnostics
    assert "line 8 is skipped" in diagnostics
    assert "line 9 is skipped" in diagnostics


def test_every_column_of_wide_file_is_coordinate(run_file):
    points = np.full((60, 400), 0.25)
    points[-1, -1] = 9
    assert run_file(pd.DataFrame(points).add_prefix("e").to_csv(index=False)).endswith("58,0\n59,1\n")


def test_decimal_mark_may_first_appear_after_sample(run_file):
    text = "x;y\n" + "5;5\n" * 300
    assert run_file(text + "5,5;5\n7,5;5\n").endswith("300,0\n301,1\n")
    assert "line 303: '7,5'" in run_file(text + "5.5;5\n7,5;5\n")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("seed", range(3))
def test_result_is_independent_of_parser_path_and_block_size(cli, tmp_path, monkeypatch, delimiter, seed):
    rng, mark = np.random.default_rng(seed), "," if delimiter == ";" else "."
    value_by_cell = {"a.b": "a.b", '"c, d"': "c, d", ' "e"': "e", '"f\ng"': "f\ng", '"h ""i"""': 'h "i"', "é#": "é#"}
    notes = rng.choice(list(value_by_cell), 400, p=[0.9] + [0.02] * 5)
    points = rng.normal(size=(400, 2))
    cells = [[f"k{index}", *(str(x).replace(".", mark) for x in points[index]), notes[index]] for index in range(400)]
    terminators = rng.choice(["\n", "\r\n", "\n\n", delimiter + "\n"], 400, p=[0.9, 0.06, 0.02, 0.02])
    text = "".join(delimiter.join(row) + terminator for row, terminator in zip(cells, terminators, strict=True))
    (tmp_path / "a.csv").write_bytes((delimiter.join(["k", "x", "y", "note"]) + "\n" + text).encode())

    fast_path_results, parse_with_numpy = [], delimited._DelimitedParser.parse_with_numpy

    def record_fast_path(*arguments):
        fast_path_results.append(parse_with_numpy(*arguments))
        return fast_path_results[-1]

    monkeypatch.setattr(delimited._DelimitedParser, "parse_with_numpy", record_fast_path)
    for block_bytes in (1 << 20, 97):
        monkeypatch.setattr(line_buffer, "_BLOCK_BYTES", block_bytes)
        assert cli(f"run a.csv --eps 1 --key k --db {block_bytes}.db").status == 0
        with Engine.open(f"{block_bytes}.db") as engine:
            assert np.array_equal(engine.points(), points)
            assert [engine.attrs(f"k{index}") for index in range(400)] == [
                {"note": value_by_cell[note]} for note in notes
            ]
    assert None in fast_path_results
    assert any(fast_path_results)


def test_lines_are_counted_across_blocks(run_file, monkeypatch):
    monkeypatch.setattr(line_buffer, "_BLOCK_BYTES", 50)
    text = WITH_NAMES + 'p,1,2\n\n"a\nb",1,2\n' * 100
    assert "line 407: a coordinate is NaN" in run_file(text + "p,nan,1\n")
    assert "line 407: unexpected end of data" in run_file(text + '"p,1,1\np,1,1\n')


@pytest.mark.parametrize(
    "times",
    [
        ["0", "5", "10.5", "15"],
        ["2026-01-31T23:59:50", "2026-01-31 23:59:55", "2026-02-01T00:00:00.5Z", "2026-02-01T01:00:05+01:00"],
    ],
)
def test_time_window_applies_to_each_format(run_file, tmp_path, times):
    frame, options = pd.DataFrame({"At": times, "x": [0, 5, 5.5, 9]}), ("--time", "at", "--max-age", "10")
    expected = "key,cluster\n1,0\n2,0\n3,1\n"
    assert run_file(frame.to_csv(index=False), *options) == expected
    assert run_file(frame.to_json(orient="records", lines=True), *options) == expected
    frame["At"] = frame["At"].astype(float) if times[0] == "0" else pd.to_datetime(times, format="ISO8601", utc=True)
    frame.to_parquet(tmp_path / "a.parquet")
    assert run_file(None, *options, name="a.parquet") == expected


def test_missing_or_ambiguous_time_is_rejected(run_file):
    assert "line 2: the time '01/02/2026' is neither" in run_file("t,x\n01/02/2026,1\n", "--time", "t")
    assert "line 3: the time is missing" in run_file("t,x\n7,1\n,2\n", "--time", "t")


@pytest.mark.parametrize(
    ("time_format", "times"),
    [
        ("ms", [1767225600_100 + 1000 * seconds for seconds in (0, 60, 120)]),
        ("us", [1767225600_100000 + 10**6 * seconds for seconds in (0, 60, 120)]),
        ("ns", [1767225600_100000000 + 10**9 * seconds for seconds in (0, 60, 120)]),
        ("excel", [round(46082.4375 + seconds / 86400, 10) for seconds in (0, 60, 120)]),
        ("s", [46082, 46142, 46202]),
        ("%d/%m/%Y %H:%M", ["01/02/2026 23:59", "02/02/2026 00:00", "02/02/2026 00:01"]),
    ],
)
def test_other_time_units_require_time_format(run_file, time_format, times):
    text, options = "t,x\n" + "".join(f"{time},0\n" for time in times), ("--time", "t", "--max-age", "60")
    assert re.search(f"line 2: .*--time-format.*{time_format}", run_file(text, *options))
    assert run_file(text, *options, "--time-format", time_format) == "key,cluster\n1,0\n2,0\n"
    assert "line 5: the time 'noon' does not match" in run_file(
        text + "noon,0\n", *options, "--time-format", time_format
    )


@pytest.mark.parametrize("options", ["", "--batch 1", "--batch 2", "--db a.db"])
def test_late_row_is_reported_and_consumes_automatic_key(cli, options):
    result = cli(f"run - --eps 1 --time t --max-age 10 {options}", pipe=["t,x\n100,0\n5,3\n101,7\n"])
    assert result.rows == [["0", "0"], ["2", "1"]]
    assert "1 row came too late" in result.err


def test_key_may_recur_with_upsert_or_after_expiry(run_file):
    text = "name,x\na,0\nb,5\nc,9\na,5.5\n"
    assert run_file(text, "--key", "name", "--upsert") == "key,cluster\nb,0\nc,1\na,0\n"
    assert run_file(text, "--key", "name", "--window", "2") == "key,cluster\nc,0\na,1\n"
    assert "line 5: key 'a' is already live; with --upsert" in run_file(text, "--key", "name", "--window", "9")


def test_ambiguous_names_under_haversine_need_columns(run_file):
    text = "a,b\n0,89.999\n80,89.999\n"
    assert "list them with --columns" in run_file(text, "--metric", "haversine")
    assert run_file(text, "--metric", "haversine", "--columns", "b,a") == "key,cluster\n0,0\n1,0\n"
