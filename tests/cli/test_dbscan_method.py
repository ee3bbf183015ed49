from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def points_file(cli):
    Path("points.csv").write_text("x\n50.5\n0.5\n1.5\n2.5\n10.5\n11.5\n12.5\n")


def test_min_samples_determines_noise(cli):
    assert cli("run points.csv --eps 1.5 --method dbscan --min-samples 3").labels == [-1, 0, 0, 0, 1, 1, 1]
    assert cli("run points.csv --eps 1.5 --method dbscan").labels == [-1] * 7


def test_summary_and_events_omit_noise(cli):
    command_line = "run points.csv --eps 1.5 --method dbscan --min-samples 3"
    assert [row["size"] for row in cli(f"{command_line} --summary --json").json_lines] == [3, 3]
    assert [row["id"] for row in cli(f"{command_line} --events").json_lines] == [0, 1]


def test_database_continues_stored_min_samples(cli):
    assert cli("run points.csv --eps 1.5 --method dbscan --min-samples 3 --db points.db").status == 0
    with Path("points.csv").open("a") as file:
        file.write("13.5\n")
    for options in ("--method dbscan", ""):
        assert cli(f"run points.csv --db points.db {options}").labels == [-1, 0, 0, 0, 1, 1, 1, 1]
    assert cli("configure points.db --untrack dbscan_3").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 1 --min-samples 3", "--min-samples needs --method dbscan"),
        ("--method dbscan --k 2", "takes no --k"),
        ("--method dbscan", "give --eps"),
    ],
)
def test_incompatible_options_are_refused(cli, options, message):
    result = cli(f"run points.csv {options}")
    assert result.status == 2
    assert message in result.err
