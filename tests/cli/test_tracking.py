"""Tracked clusterings on the command line: `--events`, `--db`, `--min-size` and `configure`."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from incluster import Engine
from incluster.cli import loading
from incluster.durability import event_table

POINTS = np.random.default_rng(4).random((60, 2))
TRACKING_FUNCTIONS = {
    "--k 4": lambda engine: engine.linkage().track_clusters(4),
    "--method average --height 0.3": lambda engine: engine.linkage("average").track_clusters(height=0.3),
    "--method dasgupta --k 4": lambda engine: engine.dasgupta().track_clusters(4),
    "--method diana --k 4": lambda engine: engine.diana().track_clusters(4),
    "--method heads --k 4": lambda engine: engine.farthest_first(max_k=4).track_clusters(4),
    "--method kmeans --k 4": lambda engine: engine.kmeans(4).track_clusters(),
}


@pytest.fixture(autouse=True)
def write_points(tmp_path):
    np.savetxt(tmp_path / "a.csv", POINTS)


def list_tracked_names(cli):
    return [entry["name"] for entry in json.loads(cli("info a.db").out)["clusterings"]]


def read_settings(cli):
    return json.loads(cli("info a.db").out)["settings"]


@pytest.mark.parametrize(("options", "track_clusters"), TRACKING_FUNCTIONS.items())
def test_restarted_run_has_events_and_ids_of_one_engine(cli, options, track_clusters):
    engine = Engine(window=25)
    clustering = track_clusters(engine)
    for point in POINTS:
        engine.insert(point)
    np.savetxt("start.csv", POINTS[:35])
    lines = cli(f"run start.csv {options} --window 25 --events --db a.db").json_lines
    lines += cli("run a.csv --events --db a.db").json_lines
    expected_events = [(type(event).__name__.lower(), event.seq, event.id) for event in clustering.events()]
    assert [(line["event"], line["seq"], line["id"]) for line in lines] == expected_events
    assert cli(f"run a.csv {options} --window 25 --events").json_lines == lines
    for command_line in ("run --db a.db", f"run --db a.db {options}", f"run a.csv --db a.db {options}"):
        assert cli(command_line).labels == clustering.labels().tolist()
    assert len(list_tracked_names(cli)) == 1


def test_second_clustering_is_reported_and_keeps_first_ids(cli):
    first_labels = cli("run a.csv --k 4 --window 30 --batch 1 --db a.db").labels
    result = cli("run a.csv --k 3 --method average --db a.db")
    assert "also updates single_k4; " in result.err
    assert "`incluster configure a.db --untrack single_k4`" in result.err
    assert cli("run a.csv --db a.db").labels == first_labels
    assert cli("run --db a.db --method average").labels == result.labels
    assert json.loads(cli("info a.db").out)["clusterings"] == [
        {"name": "single_k4", "view": "linkage(method='single').track_clusters(k=4)", "clusters": 4},
        {"name": "average_k3", "view": "linkage(method='average').track_clusters(k=3)", "clusters": 3},
    ]
    assert cli("query a.db", "MATCH (p) RETURN p.key, p.average_k3 ORDER BY p.key").labels == result.labels
    assert cli("configure a.db --untrack single_k4").status == 0
    assert list_tracked_names(cli) == ["average_k3"]
    assert "also updates" not in cli("run a.csv --db a.db").err


def test_read_only_and_failed_runs_track_nothing(cli):
    cli("run a.csv --k 4 --metric cityblock --db a.db")
    assert "not stable ids" in cli("run --db a.db --k 5").err
    Path("bad.csv").write_text("1 2 3\n")
    for options in ("absent.csv --k 5", "bad.csv --k 5 --events", "a.csv --k 5 --method ward", "a.csv --height -1"):
        assert cli(f"run {options} --db a.db").status == 1
        assert list_tracked_names(cli) == ["single_k4"]


@pytest.mark.parametrize("options", ["--eps 0.1", "--height 0.1", "--k 9 --method heads", "--height 0.1 --db a.db"])
def test_small_clusters_are_noise(cli, options):
    labels = cli(f"run a.csv {options}").labels
    sizes = Counter(labels)
    expected = [label if sizes[label] >= 5 else -1 for label in labels]
    if "heads" not in options and "--db" not in options:
        new_labels = {-1: -1}
        expected = [new_labels.setdefault(label, len(new_labels) - 1) for label in expected]
    result = cli(f"run a.csv {options} --min-size 5")
    assert result.labels == expected
    assert 0 < expected.count(-1) < len(POINTS)
    assert f"and {expected.count(-1)} noise points" in result.err


def test_labels_as_json_lines(cli):
    result = cli("run - --eps 1 --key name --json --min-size 2", pipe=["name,x\n=a,9\nb,0\nc,0.5\n"])
    assert result.json_lines == [{"key": "=a", "cluster": -1}, {"key": "b", "cluster": 0}, {"key": "c", "cluster": 0}]


def test_exit_size_suppresses_flapping(cli):
    Path("b.csv").write_text("0\n0\n0\n9\n0\n0\n0\n9\n9\n")
    command_line = "run b.csv --eps 1 --window 3 --events --min-size 3"
    assert [line["after"] for line in cli(command_line).json_lines] == [2, 3, 6, 7]
    lines = cli(command_line, "--exit-size", 2).json_lines
    assert [(line["event"], line["after"]) for line in lines] == [("born", 2), ("died", 8)]


def test_events_of_run_without_events_option_are_printed_later(cli, monkeypatch):
    for row_count, options in [(1, "--events"), (3, "--batch 1"), (4, "--events")]:
        np.savetxt("b.csv", 2 * np.arange(row_count))
        result = cli(f"run b.csv --eps 1 --db a.db {options}")
    assert [(line["seq"], line["after"]) for line in result.json_lines] == [(2, None), (3, None), (4, 3)]
    monkeypatch.setattr(event_table, "MIN_RETAINED_EVENTS", 8)
    monkeypatch.setattr(event_table, "_EVENTS_PER_ROW", 4)
    np.savetxt("b.csv", 2 * np.arange(40))
    cli("run b.csv --db a.db --batch 1")
    result = cli("run b.csv --db a.db --events")
    assert "after seq 4 are no longer retained" in result.err
    assert result.json_lines[-1]["seq"] == 40


def test_long_file_gets_batch_hint(cli, monkeypatch):
    monkeypatch.setattr(loading, "_BATCH_HINT_COMMIT_COUNT", 10)
    assert cli("run a.csv --k 2 --events").err.count("--batch 100") == 1
    assert "--batch 100" not in cli("run a.csv --k 2 --events --batch 1").err


def test_diana_commits_grow_with_point_count(cli, monkeypatch):
    monkeypatch.setattr(loading, "_MIN_POINTS_FOR_BATCHING", 16)
    np.savetxt("b.csv", np.arange(40))
    command_line = "run b.csv --method diana --height 0.5 --events"
    result = cli(command_line)
    assert result.err.count("rows now form batches") == 1
    commit_keys = sorted({line["after"] for line in result.json_lines})
    assert commit_keys == [*range(16), 17, 19, 21, 23, 26, 29, 32, 36, 39]
    assert len({line["after"] for line in cli(command_line, "--batch", 1).json_lines}) == 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--eps 1 --exit-size 2", "--exit-size needs --events"),
        ("--eps 1 --events --min-size 2 --exit-size 3", "needs a --min-size of at least 3"),
        ("--eps 1 --events --summary", "cannot be combined"),
        ("--method average --events", "needs --k or --height"),
        ("--method heads --height 1", "takes no --height"),
    ],
)
def test_invalid_combination_leaves_no_file(cli, options, message):
    result = cli(f"run a.csv {options} --db a.db")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


def test_configure_changes_eps_and_next_run_prints_its_events(cli):
    Path("b.csv").write_text("0\n2\n9\n")
    cli("run b.csv --eps 1 --events --db a.db")
    assert "`incluster configure` can change it" in cli("run b.csv --eps 3 --db a.db").err
    assert "eps was 1.0, and is 3.0" in cli("configure a.db --eps 3").err
    expected_event = {"event": "merged", "seq": 4, "id": 0, "sources": [0, 1], "after": None}
    assert cli("run b.csv --eps 3 --events --db a.db").json_lines == [expected_event]
    assert cli("run b.csv --events --db a.db").json_lines == []
    assert cli("run --db a.db").labels == [0, 0, 2]


def test_configure_evicts_points_only_if_confirmed(cli):
    cli("run a.csv --k 2 --window 50 --db a.db")
    assert "--window 5 permanently deletes" in cli("configure a.db --window 5").err
    assert len(cli("run --db a.db").rows) == 50
    assert "evicted 45 points" in cli("configure a.db --window 5 --evict").err
    assert cli("configure a.db --window none").status == 0
    assert (read_settings(cli)["window"], len(cli("run --db a.db").rows)) == (None, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.db", "give a setting"),
        ("absent.db --eps 1", "No such file"),
        ("a.db --eps 0.2 --untrack single_k3", "it tracks cluster, single_k2"),
        ("a.db --eps -1 --untrack single_k2", "above 0"),
        ("a.db --eps 2 --max-edges -1 --untrack single_k2", "at least 0"),
        ("a.db --eps none", "first close components"),
        ("a.db --eps wide", "invalid float value"),
    ],
)
def test_failed_configure_changes_nothing(cli, arguments, message):
    cli("run a.csv --eps 0.1 --db a.db")
    cli("run a.csv --k 2 --db a.db")
    result = cli(f"configure {arguments}")
    assert result.status != 0
    assert message in result.err
    assert (read_settings(cli)["eps"], list_tracked_names(cli)) == (0.1, ["cluster", "single_k2"])
    assert not Path("absent.db").exists()
