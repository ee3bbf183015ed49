"""Runs each example, and checks the result that its docstring describes."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def capture_output(name):
        runpy.run_path(str(EXAMPLE_DIRECTORY / f"{name}.py"))
        return capsys.readouterr().out

    return capture_output


def has_colored_pixels(path):
    image = imread(path)
    return (image[..., 0] != image[..., 2]).mean() > 0.01


def test_every_example_is_listed():
    listed_names = re.findall(r"\]\((\w+\.py)\)", (EXAMPLE_DIRECTORY / "README.md").read_text("utf-8"))
    assert {path.name for path in EXAMPLE_DIRECTORY.glob("*.py")} <= set(listed_names)


def test_conurbations_finds_tokyo(run_example):
    assert "around Tokyo (JP)" in run_example("conurbations")


def test_hot_spot_keeps_id_across_restart(run_example):
    first_start, start_alert, second_start, end_alert = run_example("hot_spots").splitlines()
    assert first_start == "Starting at request 0, with 0 live"
    cluster_id = re.fullmatch(r"20:5\d hot spot (\d+) at 51.556, -0.280", start_alert)[1]
    assert re.fullmatch(r"Starting at request 330, with \d{3} live", second_start)
    assert re.fullmatch(rf"21:4\d hot spot {cluster_id} is over", end_alert)


def test_near_duplicates_reports_matches_and_events(run_example):
    summary_line, duplicate_line, unique_line, *events, edited_line = run_example("near_duplicates").splitlines()
    assert summary_line == "5 headlines tell 3 stories"
    assert duplicate_line.endswith("repeats [['post', 'wire']]")
    assert unique_line.endswith("repeats nothing")
    assert [event.partition("(")[0] for event in events] == ["Split", "Merged"]
    assert edited_line.endswith("post is with ['herald']")


def test_sensor_loop_interval_matches_oscillation(run_example):
    (start, start_message), (end, end_message) = re.findall(r"Sample (\d+): (.*)", run_example("sensor_loop"))
    assert (start_message.split()[-1], end_message.split()[-1]) == ("appears", "gone")
    assert 400 < int(start) < 520
    assert 800 < int(end) < 920


def test_only_single_linkage_separates_spirals(run_example):
    scores = {name: int(score) for name, score in re.findall(r"(.*): (\d+)%", run_example("double_spiral"))}
    assert scores.pop("single") == scores.pop("single, without it again") == 100
    assert len(scores) == 8
    assert max(scores.values()) < 75
    assert has_colored_pixels("spirals.png")


def test_kmeans_has_higher_purity_than_farthest_first(run_example):
    matches = re.findall(r"purity (\d+)%.* ([\d.]+)", run_example("digits"))
    _, means, heads = [tuple(map(float, match)) for match in matches]
    assert means[0] > max(heads[0], 65)
    assert means[1] < 26 < heads[1]
    assert imread("digits.png").std() > 0.1


def test_asymmetric_metric_is_detected(run_example):
    output = run_example("own_metric")
    assert output.startswith("compute_distance fails: the metric is not symmetric")
    assert output.endswith("compute_symmetric_distance passes\n")


def test_overview_has_size_of_readme_image(run_example):
    run_example("overview")
    assert has_colored_pixels("overview.png")
    assert imread("overview.png").shape[:2] == imread(EXAMPLE_DIRECTORY.parent / "docs" / "overview.png").shape[:2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_ticket_topics_resume_after_sigkill(tmp_path):
    command = [sys.executable, EXAMPLE_DIRECTORY / "ticket_topics.py"]
    first, second = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, second.returncode) == (-9, 0), second.stderr
    first_events, second_events = (re.findall(r"Born\(seq=(\d+), id=(\d+)", run.stdout) for run in (first, second))
    assert (len(first_events), [seq for seq, _ in first_events + second_events]) == (3, list("123456"))
    topics = re.findall(r"Topic (\d+) has (\d+) tickets, such as ticket \d+, and (\d+) rows", second.stdout)
    assert {id for id, _, _ in topics} == {id for _, id in first_events + second_events}
    assert all(size == row_count for _, size, row_count in topics)
