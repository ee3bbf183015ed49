import csv
import io
import json
import sys
from typing import NamedTuple

import pytest

from incluster.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out)))[1:]

    @property
    def labels(self):
        return [int(label) for _, label in self.rows]

    @property
    def json_lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


class MockPipe(io.RawIOBase):
    """Each read returns one item of `writes`, as if the producer paused between them. An exception item is raised."""

    def __init__(self, writes):
        self.writes = iter(writes)

    def readable(self):
        return True

    def readinto(self, buffer):
        item = next(self.writes, b"")
        if isinstance(item, BaseException):
            raise item
        payload = item.encode() if isinstance(item, str) else item
        buffer[: len(payload)] = payload
        return len(payload)


@pytest.fixture
def cli(tmp_path, capsys, monkeypatch):
    """Return a function that runs the command in an empty directory. It splits `command_line` at spaces."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_arguments, pipe=None):
        if pipe is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(MockPipe(pipe), 1 << 20)))
        try:
            status = main([*command_line.split(), *map(str, extra_arguments)])
        except SystemExit as exit_request:
            status = exit_request.code
        return CommandResult(status, *capsys.readouterr())

    return run_command
