"""Tests that need a subprocess: pipes, signals, terminals and imports."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

from incluster import Engine

CITIES = Path(__file__).parents[2] / "examples" / "cities.csv"
COMMAND = [sys.executable, "-m", "incluster"]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


def start_event_process(*options):
    def restore_sigint():  # A shell's background job inherits SIGINT as ignored.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*COMMAND, "run", "-", "--eps", "1.5", "--events", *options]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0, preexec_fn=restore_sigint)


def test_events_are_flushed_per_line_and_sigint_loses_no_row(tmp_path):
    with start_event_process("--db", tmp_path / "a.db") as process:
        for line, event in [(b"0\n", "born"), (b"2\n", "born"), (b"1\n", "merged")]:
            process.stdin.write(line)
            assert json.loads(process.stdout.readline())["event"] == event
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert process.stderr.read() == b""
    with Engine.open(tmp_path / "a.db") as engine:
        assert engine.points().ravel().tolist() == [0, 2, 1]


def test_repeatedly_killed_run_ingests_each_row_once(tmp_path):
    points = np.random.default_rng(0).random((1500, 2))
    np.savetxt(tmp_path / "a.csv", points)
    command = [*COMMAND, "run", "a.csv", "--eps", "0.01", "--db", "a.db", "--events"]
    for _ in range(2):  # The process blocks on the full pipe, so it cannot finish before the kill.
        with subprocess.Popen(command, stdout=PIPE, stderr=subprocess.DEVNULL, cwd=tmp_path, pipesize=4096) as process:
            assert all(process.stdout.readline() for _ in range(100))
            process.kill()
    assert b"skipping" in subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stderr
    with Engine.open(tmp_path / "a.db") as resumed:
        uninterrupted = Engine(0.01)
        components = uninterrupted.components()
        for point in points:
            uninterrupted.insert(point)
        assert resumed.keys() == uninterrupted.keys()
        assert np.array_equal(resumed.points(), points)
        assert resumed.components().events() == components.events()


def test_killed_runs_lose_no_alert_of_tracked_cut(tmp_path, cli):
    np.savetxt(tmp_path / "a.csv", np.random.default_rng(0).random((900, 2)))
    arguments = "run a.csv --height 0.1 --window 50 --events --min-size 3 --exit-size 2"
    command, lines = [*COMMAND, *arguments.split(), "--db", "a.db"], []
    with subprocess.Popen(command, stdout=PIPE, stderr=subprocess.DEVNULL, cwd=tmp_path, pipesize=4096) as process:
        lines += [process.stdout.readline() for _ in range(30)]
        process.kill()
        lines += process.stdout.readlines()
    lines += cli(arguments, "--db", "a.db").out.splitlines()
    assert list({event["seq"]: event for event in map(json.loads, lines)}.values()) == cli(arguments).json_lines


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "incluster", "run", "--help"]
    import_log = subprocess.run(command, capture_output=True, check=True).stderr
    assert b"argparse" in import_log
    assert b"numpy" not in import_log


def test_broken_pipe_exits_without_diagnostic():
    with start_event_process() as process:
        process.stdout.close()
        process.stdin.write(b"0\n")
        assert process.wait() == 141
        assert process.stderr.read() == b""


def test_progress_is_shown_only_on_terminal():
    import termios

    command = [*COMMAND, "run", CITIES, "--metric", "haversine", "--eps", "50", "--key", "city"]
    piped = subprocess.run(command, capture_output=True, check=True)
    assert piped.stderr.count(b"\n") == 2
    clusters = dict(line.rsplit(",", 1) for line in piped.stdout.decode().splitlines())
    assert clusters["Tokyo (JP)"] == clusters["Yokohama (JP)"] != clusters["Osaka (JP)"]

    master_fd, terminal_fd = os.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 80))
    assert subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal_fd, check=True).stdout == piped.stdout
    assert b"finding edges: 100%" in os.read(master_fd, 10_000)
    os.close(master_fd)
    os.close(terminal_fd)
