import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, pdist

from incluster import Engine
from incluster.cli import arguments

POINTS = np.random.default_rng(0).random((60, 2))


@pytest.fixture(autouse=True)
def write_input_files(tmp_path):
    np.savetxt(tmp_path / "a.csv", POINTS, delimiter=",")
    (tmp_path / "square.csv").write_text("name,x,y\na,0,0\nb,0,1\nc,1,1\n=d,1,0\n")


def relabel_by_first_appearance(labels):
    new_labels = {}
    return [new_labels.setdefault(label, len(new_labels)) for label in labels]


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_cuts_and_dendrograms_match_scipy(cli, method):
    z = linkage(POINTS, method)
    assert cli(f"run a.csv --k 5 --method {method}").labels == relabel_by_first_appearance(fcluster(z, 5, "maxclust"))
    expected_labels = relabel_by_first_appearance(fcluster(z, 0.15, "distance"))
    assert cli(f"run a.csv --height 0.15 --method {method}").labels == expected_labels
    if method in ("single", "complete"):
        assert cli(f"run a.csv --eps 0.15 --method {method}").labels == expected_labels
    assert np.allclose([[*map(float, row[:4])] for row in cli(f"dendrogram a.csv --method {method}").rows], z)


@pytest.mark.parametrize("method", ["dasgupta", "diana", "kmeans"])
def test_other_methods_match_engine(cli, method):
    engine = Engine(seed=3)
    engine.insert_many(POINTS)
    labels = engine.kmeans(4).labels() if method == "kmeans" else getattr(engine, method)().labels(k=4)
    assert cli(f"run a.csv --k 4 --seed 3 --method {method}").labels == relabel_by_first_appearance(labels)


def test_heads_output_has_covering_radii_and_cluster_labels(cli):
    rows = cli("heads a.csv --k 4").rows
    distances = cdist(POINTS, POINTS[[int(key) for _, key, _ in rows]])
    assert np.allclose([float(row[2]) for row in rows], np.minimum.accumulate(distances, axis=1).max(axis=0))
    assert cli("run a.csv --k 4 --method heads").labels == distances.argmin(axis=1).tolist()


def test_dendrogram_lists_leaf_keys(cli):
    keys = [key for row in cli("dendrogram square.csv --key name").rows for key in row[4:]]
    assert sorted(keys) == ["", "", "'=d", "a", "b", "c"]


def test_dendrogram_prints_newick(cli):
    engine = Engine()
    engine.insert_many(POINTS)
    assert cli("dendrogram a.csv --method ward --newick").out == engine.linkage("ward").to_newick() + "\n"


def test_barcode_of_square(cli):
    assert cli("barcode square.csv --eps 1.2 --top 2").out == "dim,birth,death\n0,0.0,inf\n0,0.0,1.0\n1,1.0,inf\n"
    assert cli("barcode square.csv --eps inf").rows[-1] == ["1", "1.0", str(2**0.5)]


@pytest.mark.parametrize(
    "command_line",
    [
        "run square.csv --eps 1.2",
        "run square.csv --k 2 --method heads",
        "run square.csv --k 2 --method kmeans",
        "dendrogram square.csv",
        "heads square.csv --k 2",
        "barcode square.csv --eps 2",
        "barcode square.csv --eps 0.5",
    ],
)
def test_plot_option_does_not_change_output(cli, command_line):
    assert cli(command_line, "--plot", "a.svg").rows == cli(command_line).rows
    assert "<svg" in Path("a.svg").read_text("utf-8")


def test_plot_has_the_printed_labels(cli):
    np.save("p.npy", np.repeat([0.0, 10, 20, 30], [1, 20, 1, 30]))
    assert [row[:2] for row in cli("run p.npy --eps 1 --min-size 2 --summary --plot a.svg").rows] == [
        ["1", "30"],
        ["0", "20"],
    ]
    assert re.findall(r"#\d+ n=\d+", Path("a.svg").read_text("utf-8")) == ["#1 n=30", "#0 n=20"]


@pytest.mark.parametrize("command_line", ["run - --eps 1", "run - --height 1", "dendrogram -", "barcode - --eps 1"])
@pytest.mark.parametrize("pipe", [[], ["x,y\n"]])
def test_empty_input_prints_only_header(cli, command_line, pipe):
    assert cli(command_line, pipe=pipe).rows == []


def test_missing_eps_suggests_value_and_leaves_no_database(cli):
    status, _, message = cli("run a.csv --db a.db")
    eps, degree = re.search(r"with --eps (\S+), .* about (\d+)", message).groups()
    assert status == 2
    assert 2 * (pdist(POINTS) < float(eps)).sum() / len(POINTS) == pytest.approx(int(degree), rel=0.05)
    assert list(Path().glob("a.db*")) == []
    assert "give --eps" in cli("run -", pipe=[AssertionError("an endless pipe must not be read")]).err


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        ("run --eps 1", 2, "give a FILE"),
        ("run a.csv --eps 1 --k 2", 2, "not allowed with"),
        ("run a.csv --k 0", 2, "at least 1"),
        ("run a.csv --eps 1 --method ward", 2, "needs --k or --height"),
        ("run a.csv --height 1 --method kmeans", 2, "needs --k"),
        ("run --db a.db --events", 2, "--events needs"),
        ("run a.csv --eps 1 --exit-size 2", 2, "needs --events"),
        ("run a.csv --eps 1 --max-age 2", 2, "needs --time"),
        ("run a.csv --eps 1 --upsert", 2, "needs --key"),
        ("run a.csv --eps 1 --encoding hex", 2, "not a text encoding"),
        ("run a.csv --eps 1 --plot a.csv", 2, "the name of an image"),
        ("run a.csv --eps 1 --plot nowhere/a.png", 2, "no directory"),
        ("dendrogram a.csv --k 2", 2, "only mark the --plot"),
        ("barcode a.csv", 2, "with --eps"),
        ("run a.csv --k 61", 1, "from 1 to 60"),
        ("run a.csv --eps -1", 1, "above 0"),
        ("run a.csv --eps 1 --metric cosin", 1, "try cosine"),
        ("barcode a.csv --eps 1 --max-edges 5", 1, "--max-edges"),
        ("run a.xlsx --eps 1", 1, "save the sheet as CSV"),
        ("run a.db --eps 1", 1, "give it as --db"),
        ("run a.csv --eps 1 --columns 1,1", 1, "a column twice"),
        ("run . --eps 1", 1, ".: "),
        ("info absent.db", 1, "absent.db"),
        ("info a.csv", 1, "a.csv"),
    ],
)
def test_error_sets_exit_status_and_prints_cause_last(cli, command_line, status, message):
    for name in "a.xlsx", "a.db":
        Path(name).touch()
    result = cli(command_line)
    assert (result.status, result.out) == (status, "")
    assert message in result.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("module", "command_line", "extra"),
    [
        ("matplotlib.backend_bases", "run a.csv --eps 1 --plot a.png", "plot"),
        ("pyarrow", "run a.parquet --eps 1", "parquet"),
    ],
)
def test_missing_extra_is_reported(cli, monkeypatch, module, command_line, extra):
    Path("a.parquet").touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert cli(command_line) == (1, "", f"incluster: this needs the {extra} extra: pip install 'incluster[{extra}]'\n")


def test_examples_in_help_and_manual_parse(cli):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    help_text = "".join(cli(f"{name} --help").out for name in arguments._EXAMPLES)
    examples = re.findall(r"^(?:  |\$ )(?:.*\| )?incluster (.*)", help_text + manual, re.M)
    assert len(examples) > len(arguments._EXAMPLES)
    for example in examples:
        assert callable(arguments.build_parser().parse_args(shlex.split(example, comments=True)).command)
