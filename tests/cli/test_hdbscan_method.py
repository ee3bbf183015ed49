from pathlib import Path

import numpy as np
import pytest

from incluster import Engine

POINTS = [90, 0, 1, 2.1, 5, 6.2, 7.5, 30, 31.4, 32.9]


@pytest.fixture(autouse=True)
def points_file(cli):
    np.save("p.npy", POINTS)


def get_partition(labels):
    return [label if label < 0 else list(labels).index(label) for label in labels]


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {}),
        ("--min-cluster-size 3", {"min_cluster_size": 3}),
        ("--min-cluster-size 3 --min-samples 1", {"min_cluster_size": 3, "min_samples": 1}),
        ("--allow-single-cluster", {"allow_single_cluster": True}),
        (
            "--min-cluster-size 3 --cluster-selection-method leaf --cluster-selection-epsilon 9",
            {"min_cluster_size": 3, "cluster_selection_method": "leaf", "cluster_selection_epsilon": 9},
        ),
    ],
)
def test_options_are_the_view_arguments(cli, options, arguments):
    engine = Engine()
    engine.insert_many(POINTS)
    view = engine.hdbscan(**arguments)
    assert get_partition(cli(f"run p.npy --method hdbscan {options}").labels) == get_partition(view.labels().tolist())
    assert cli(f"run p.npy --method hdbscan {options} --db p.db").status == 0
    with Engine.open("p.db") as stored:
        assert [other.spec for other in stored.list_views()] == [view.spec]


def test_database_continues_stored_arguments(cli):
    labels = cli("run p.npy --method hdbscan --min-cluster-size 3 --db p.db").labels
    assert len(set(labels) - {-1}) > 1
    for options in "p.npy --method hdbscan", "p.npy", "":
        assert cli(f"run {options} --db p.db").labels == labels


def test_summary_and_events(cli):
    command = "run p.npy --method hdbscan --min-cluster-size 3"
    sizes = [row["size"] for row in cli(f"{command} --summary --json").json_lines]
    assert sum(sizes) == sum(label >= 0 for label in cli(command).labels)
    assert cli(f"{command} --events").json_lines[0]["event"] == "born"


@pytest.mark.parametrize("options", ["", "--events"])
def test_fractional_weight_names_line(cli, options):
    Path("w.csv").write_text("x,w\n0,2\n1,1.5\n")
    result = cli(f"run w.csv --method hdbscan --weight w {options}")
    assert result.status == 1
    assert "line 3: " in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 1 --method dbscan --min-cluster-size 3", "--min-cluster-size needs --method hdbscan"),
        ("--eps 1 --allow-single-cluster", "--allow-single-cluster needs --method hdbscan"),
        ("--method hdbscan --eps 1", "takes no --eps"),
        ("--method hdbscan --min-cluster-size 1", "--min-cluster-size must be"),
    ],
)
def test_incompatible_options_are_refused(cli, options, message):
    result = cli(f"run p.npy {options}")
    assert result.status == 2
    assert message in result.err
