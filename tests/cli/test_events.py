import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from incluster import Engine
from incluster.cli import output

MERGE_EVENTS = [
    {"event": "born", "seq": 1, "id": 0, "members": [0], "after": 0},
    {"event": "born", "seq": 2, "id": 1, "members": [1], "after": 1},
    {"event": "merged", "seq": 3, "id": 0, "sources": [0, 1], "after": 2},
]


def test_each_row_is_committed_separately(cli):
    Path("a.csv").write_text("0\n2\n1\n")
    assert cli("run a.csv --eps 1.5 --events").json_lines == MERGE_EVENTS
    assert cli("run - --eps 1.5 --events", pipe=["0\n2\n1\n"]).json_lines == MERGE_EVENTS
    assert cli("run - --eps 1.5 --events", pipe=["0", "\n2\r", "\n1"]).json_lines == MERGE_EVENTS


def test_buffered_rows_emit_all_events_unless_batched(cli):
    pipe = ["0\n2\n1\n" + "1\n" * 200]
    assert cli("run - --eps 1.5 --events", pipe=pipe).json_lines == MERGE_EVENTS
    net_events = cli("run - --eps 1.5 --events --batch 100", pipe=pipe).json_lines
    assert net_events == [{**MERGE_EVENTS[0], "members": [*range(100)], "after": 99}]


@pytest.mark.parametrize(
    "initial_writes",
    [
        ["0.5,1\n"],
        ["x,y\n", "0.5,1\n"],
        ["Survey of 2026\n", "\n", "name;x;y\n", "a;0,5;1\n"],
        ["Survey\n", "x1,x2\n", "0.5,1\n"],
        ['{"x": 0.5, "y": 1}\n'],
        [b"\xef", b"\xbb\xbfname,x\n\xc3", b"\xa9,1\n"],
    ],
)
def test_first_event_is_printed_before_next_read(cli, initial_writes):
    def produce_input():
        yield from initial_writes
        print("more", file=sys.stdout)

    assert cli("run - --eps 1 --events", pipe=produce_input()).out.splitlines()[1:] == ["more"]


def test_windowed_events_match_engine(cli):
    points, expected_events = np.random.default_rng(1).random((300, 2)), []
    np.savetxt("a.csv", points)
    engine = Engine(0.15, window=40)
    engine.components().subscribe(expected_events.append, min_size=3)
    for point in points:
        engine.insert(point)
    printed_events = cli("run a.csv --eps 0.15 --window 40 --events --min-size 3").json_lines
    assert [(line["event"], line["seq"], line["id"]) for line in printed_events] == [
        (type(event).__name__.lower(), event.seq, event.id) for event in expected_events
    ]
    assert {line["event"] for line in printed_events} == {"born", "died", "merged", "split"}


def test_events_resume_from_database(cli):
    first_events = cli("run - --eps 1.5 --events --db a.db", pipe=["0\n2\n"]).json_lines
    assert first_events + cli("run - --events --db a.db", pipe=["0\n", "2\n", "1\n"]).json_lines == MERGE_EVENTS


def interrupt_print(monkeypatch, call_index):
    """Make one call of `output.print_json_lines` fail before it prints."""
    print_lines, call_counter = output.print_json_lines, count()

    def print_or_interrupt(values):
        if next(call_counter) == call_index:
            raise KeyboardInterrupt
        print_lines(values)

    monkeypatch.setattr(output, "print_json_lines", print_or_interrupt)


@pytest.mark.parametrize("call_index", range(3))
def test_committed_events_are_printed_by_next_run(cli, monkeypatch, call_index):
    Path("a.csv").write_text("0\n2\n1\n")
    interrupt_print(monkeypatch, call_index)
    interrupted = cli("run a.csv --eps 1.5 --events --db a.db")
    assert (interrupted.status, interrupted.out.count("\n")) == (130, call_index)
    assert cli("run a.csv --events --db a.db").json_lines == MERGE_EVENTS[call_index:]
    assert cli("run a.csv --events --db a.db").json_lines == []


def test_printed_events_are_not_repeated_after_interrupt(cli):
    assert cli("run - --eps 1.5 --events --db a.db", pipe=["0\n2\n", KeyboardInterrupt()]).status == 130
    assert cli("run - --events --db a.db", pipe=["0\n2\n1\n"]).json_lines == MERGE_EVENTS[2:]


@pytest.mark.parametrize("options", ["--eps 1.5", "--height 1.5"])
@pytest.mark.parametrize("other_command", ["info a.db", "dendrogram b.csv --db a.db", "run b.csv --events --db a.db"])
def test_unprinted_events_under_min_size_are_replayed(cli, monkeypatch, options, other_command):
    Path("a.csv").write_text("0\n1\n")
    Path("b.csv").write_text("9\n")
    interrupt_print(monkeypatch, 0)
    assert cli(f"run a.csv {options} --events --min-size 2 --db a.db").status == 130
    assert cli(other_command).status == 0
    expected_event = {"event": "born", "seq": 1, "id": 0, "members": [0, 1], "after": 1}
    assert cli("run a.csv --events --min-size 2 --db a.db").json_lines == [expected_event]
    assert cli("run a.csv --events --min-size 2 --db a.db").json_lines == []


def test_position_in_former_offset_layout_is_replayed(cli):
    Path("a.csv").write_text("0\n2\n1\n")
    cli("run a.csv --eps 1.5 --batch 1 --db a.db")
    position = {"seq": 2, "after": 2, "commit": 3, "linkage": "single", "min_size": 1}
    with Engine.open("a.db") as engine, engine.transaction({**engine.offset, "unconfirmed_events": position}):
        pass
    assert cli("run a.csv --events --db a.db").json_lines == MERGE_EVENTS[2:]
    assert cli("run a.csv --events --db a.db").json_lines == []


@pytest.mark.parametrize("pipe", [["x,y\n", "1,\n", "1,9\n"], ['{"x": 1, "y": null}\n', "\n", '{"x": 1, "y": 9}\n']])
def test_coordinate_that_is_empty_in_first_row_is_not_ignored(cli, pipe):
    result = cli("run - --eps 1 --events", pipe=pipe)
    assert result.status == 1
    assert "line 3: column 'y' holds a number" in result.err


def test_text_column_may_be_empty_in_first_row(cli):
    assert len(cli("run - --eps 1 --events", pipe=["x,note\n", "1,\n", "5,a\n", "9,7\n"]).json_lines) == 3
