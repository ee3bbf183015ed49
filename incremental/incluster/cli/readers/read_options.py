"""The options that all readers share."""

from typing import NamedTuple

from incluster.cli.readers.schema import Schema

SKIP_ADVICE = "; --missing skip leaves out such rows"


class ReadOptions(NamedTuple):
    """The fields up to `encoding` are the command-line options of the same names."""

    columns: list[str] | None
    key: str | None
    time: str | None
    weight: str | None
    time_format: str | None
    header: bool | None
    decimal: str | None
    totals: str | None
    encoding: str
    skips_missing: bool = False
    is_geographic: bool = False
    has_hashes: bool = False  # The coordinates are unsigned integers, which float64 may not hold.
    keeps_attrs: bool = False
    is_streaming: bool = False  # Each row must be yielded as soon as it arrives.
    is_matrix: bool = False
    rejects_matrix: bool = False  # No option states that the rows are points.
    stored_schema: Schema | None = None

    def list_requested_columns(self) -> list[str]:
        return [name for name in (self.key, self.time, self.weight, *(self.columns or ())) if name]
