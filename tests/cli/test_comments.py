import pytest

from incluster.cli.readers import line_buffer

ROWS = ["0 0\n", "0.5 0\n", "5 5\n"]
COMMENTS = [
    "# comment\n",
    "# run 2 of 5\n",
    "# 1 2\n",
    "#\n",
    "## a b\n",
    "##id=7\n",
    "#skip this\n",
    '# a "b\n',
    "####\n",
]


@pytest.mark.parametrize("comment", COMMENTS)
@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("header", ["", "x y\n"])
def test_comment_in_space_separated_table_is_skipped(cli, comment, index, header):
    leading_comment = comment if index == 0 else ""
    text = leading_comment + header + "".join([*ROWS[:index], comment, *ROWS[index:]])
    assert cli("run - --eps 1", pipe=[text]).labels == [0, 0, 1]


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_comment_may_contain_delimiter(cli, delimiter):
    text = "## a, b; c\nx y\n".replace("x y", f"x{delimiter}y") + f"# one{delimiter} two\n".join(
        row.replace(" ", delimiter) for row in ROWS
    )
    assert cli("run - --eps 1", pipe=[text]).labels == [0, 0, 1]


def test_double_hash_line_is_not_header(cli):
    result = cli("run - --eps 1", pipe=["## generated\n## time series\n" * 150 + "".join(ROWS)])
    assert result.labels == [0, 0, 1]
    assert "the coordinates are columns 1, 2" in result.err


def test_comment_of_missing_value_token_is_not_header(cli):
    assert cli("run - --eps 1", pipe=["# NA\n0\n0.5\n5\n"]).labels == [0, 0, 1]


def test_header_is_found_among_comments(cli):
    text = "# first survey\n# lon lat\n# in degrees\n0 89.999\n120 89.999\n"
    assert cli("run - --eps 1 --metric haversine", pipe=[text]).labels == [0, 0]


@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
def test_commented_row_is_skipped_in_table_with_text_column(cli, monkeypatch, block_bytes):
    monkeypatch.setattr(line_buffer, "_BLOCK_BYTES", block_bytes)
    text = "name x y\na 0 0\n# 1 2\n#ff0000 5 5\n"
    assert cli("run - --eps 1 --key name", pipe=text).rows == [["a", "0"], ["#ff0000", "1"]]


def test_hash_in_data_is_not_comment(cli):
    text = 'name,x\n# 5,0\n"a\n# b",9\n'
    assert cli("run - --eps 1 --key name", pipe=[text]).rows == [["# 5", "0"], ["a\n# b", "1"]]
    assert cli("run - --eps 1", pipe=["# 1\t0\tshop\n# 2\t9\tshop\n"]).labels == [0, 1]
    for error_value in ("#N/A", "#DIV/0!"):
        assert f"line 3: '{error_value}'" in cli("run - --eps 1", pipe=[f"1\n2\n{error_value}\n"]).err


@pytest.mark.parametrize(
    ("text", "format_name"),
    [
        ("% Iris\n@RELATION iris\n@ATTRIBUTE a REAL\n@ATTRIBUTE b REAL\n@DATA\n1,2\n3,4\n", "ARFF"),
        ("OFF\n# a triangle\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "OFF"),
        ("COFF 1 0 0\n0 0 0 1 1 1 1\n", "OFF"),
        ("nOFF\n2\n2 0 0\n0 0\n1 0\n", "OFF"),
        ("ply\nformat ascii 1.0\nelement vertex 1\nend_header\n0 0 0\n", "PLY"),
    ],
)
def test_unsupported_format_is_rejected_by_name(cli, text, format_name):
    result = cli("run - --eps 1", pipe=[text])
    assert result.status == 1
    assert f"is in {format_name} format" in result.err
