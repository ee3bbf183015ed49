"""The roles of an input's columns. A database stores those of its first input, as the default for later inputs."""

import json
from typing import NamedTuple, Self


class Schema(NamedTuple):
    """`coordinates`, `key`, `time` and `weight` are indices into `names`."""

    names: list[str | None]
    coordinates: list[int]
    key: int | None = None
    time: int | None = None
    time_format: str | None = None
    matrix_digest: str | None = None  # Set if the input is a distance matrix.
    weight: int | None = None

    @property
    def has_names(self) -> bool:
        """Whether each coordinate has a name that identifies it."""
        names = [self.names[index] for index in self.coordinates]
        return all(names) and len(set(names)) == len(names)

    def to_json(self) -> str:
        return json.dumps(self._asdict(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))
