import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from incluster import Engine

SYSLOG_FORMAT = "%b %d %H:%M"


def create_log(times, first_x=0):
    return "t,x\n" + "".join(f"{text},{x}\n" for x, text in enumerate(times, first_x))


@pytest.mark.parametrize("options", ["", "--batch 1", "--db a.db"])
@pytest.mark.parametrize(
    ("time_format", "times", "expected_keys"),
    [
        (SYSLOG_FORMAT, ["Jan 03 10:00", "Jan 03 10:02", "Jan 03 10:03"], "12"),
        (SYSLOG_FORMAT, ["Dec 31 23:57", "Dec 31 23:59", "Jan 01 00:01"], "12"),
        (SYSLOG_FORMAT, ["Dec 31 23:58", "Jan 01 00:01", "Dec 31 23:59"], "12"),
        (SYSLOG_FORMAT, ["Feb 28 23:57", "Feb 28 23:59", "Feb 29 00:01"], "12"),
        (SYSLOG_FORMAT, ["Feb 29 00:00", "Feb 29 23:59", "Mar 01 00:01"], "12"),
        (SYSLOG_FORMAT, ["Feb 28 23:57", "Feb 28 23:59", "Mar 01 00:01"], "12"),
        (SYSLOG_FORMAT, ["Feb 29 00:00", "Dec 31 23:59", "Jan 01 00:01"], "12"),
        ("%j %H:%M", ["365 23:59", "366 23:59", "001 00:01"], "12"),
        ("%H:%M", ["23:57", "23:59", "00:01"], "12"),
    ],
)
def test_times_without_year_are_continuous(cli, time_format, times, expected_keys, options):
    result = cli(f"run - --eps 1 --time t --max-age 120 {options} --time-format", time_format, pipe=[create_log(times)])
    assert "".join(key for key, _ in result.rows) == expected_keys
    assert "too late" not in result.err


def test_year_rollover_continues_across_runs(cli):
    Path("a.csv").write_text(create_log(["Dec 31 23:50", "Dec 31 23:59"]))
    Path("b.csv").write_text(create_log(["Jan 01 00:00", "Jan 01 00:01"], 10))
    cli("run a.csv --eps 1 --time t --max-age 120 --db a.db --time-format", SYSLOG_FORMAT)
    for name in ("b.csv", "a.csv", "b.csv"):
        assert [key for key, _ in cli(f"run {name} --db a.db").rows] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("time_format", "times", "message"),
    [(SYSLOG_FORMAT, ["Mar 01 00:00", "Feb 29 23:59"], "need a year"), ("%dT%H", ["30T23", "01T00"], "need a month")],
)
def test_ambiguous_rollover_is_rejected(cli, time_format, times, message):
    result = cli("run - --eps 1 --time t --max-age 120 --time-format", time_format, pipe=[create_log(times)])
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("incluster: line 3:")
    assert message in result.err


@pytest.mark.parametrize("options", ["", "--batch 1"])
def test_future_time_is_rejected_in_terms_of_options(cli, options):
    now = int(time.time())
    Path("a.csv").write_text(create_log([now, now + 1, now * 1000]))
    result = cli(f"run a.csv --eps 1 --time t --max-age 60 {options}")
    assert result.status == 1
    assert "line 4: time" in result.err
    assert "--max-clock-skew 54000" in result.err
    assert "max_clock_skew" not in result.err
    assert cli(f"run a.csv --eps 1 --time t --max-age 60 --max-clock-skew inf {options}").rows == [["2", "0"]]


def test_late_rows_produce_one_diagnostic():
    command = [sys.executable, "-m", "incluster", "run", "-", "--eps", "1", "--time", "t", "--max-age", "9"]
    process = subprocess.run(command, input=create_log([100, 5, 6]), capture_output=True, text=True, check=True)
    diagnostics = [line for line in process.stderr.splitlines() if "late" in line]
    assert diagnostics == ["incluster: 2 rows came too late for the window of --max-age"]


def test_late_rows_are_reported_before_pipe_ends(cli):
    def produce_rows():
        yield create_log([100, 5])
        print("more", file=sys.stderr)

    result = cli("run - --eps 1 --time t --max-age 9 --events", pipe=produce_rows())
    assert "too late for the window of --max-age\nmore" in result.err


def test_other_library_warnings_become_diagnostics(cli):
    with Engine.open("a.db", eps=1, max_age=9, max_clock_skew=float("inf")) as engine:
        engine.insert([0], time=1e15)
    result = cli("run - --db a.db --time t --max-clock-skew 60", pipe=[create_log([100], 5)])
    assert "incluster: the window's latest time" in result.err
    assert "more than --max-clock-skew ahead" in result.err
    assert json.loads(cli("info a.db").out)["settings"]["max_clock_skew"] == 60


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("48h", 172_800), ("1.1h", 3960), ("1h30m", 5400), ("2 min", 120), ("1w1d", 691_200), ("9ms", 0.009), ("90", 90)],
)
def test_durations_take_units(cli, text, seconds):
    command = "run - --eps 1 --time t --db p.db --max-age"
    assert cli(command, text, "--max-clock-skew", text, pipe=["t,x\n1,0\n"]).status == 0
    settings = json.loads(cli("info p.db").out)["settings"]
    assert settings["max_age"] == settings["max_clock_skew"] == seconds
    assert "is 31536000.0" in cli("configure p.db --max-age 365d").err


@pytest.mark.parametrize("text", ["1M", "1y", "h", "1h30", "1,5h"])
def test_ambiguous_duration_is_rejected(cli, text):
    result = cli(f"run - --eps 1 --time t --max-age {text}")
    assert result.status == 2
    assert "like 48h" in result.err


def test_dates_and_uuids_stay_text(cli):
    key = "12345678-1234-1234-1234-123456789012"
    assert cli("run - --eps 1 --key id --db p.db", pipe=[f"id,day,ref,x\n{key},2026-01-31,{key},0\n"]).status == 0
    with Engine.open("p.db") as engine:
        assert engine.attrs(key) == {"day": "2026-01-31", "ref": key}
