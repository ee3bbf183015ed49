"""Bars, and the events about them."""

from dataclasses import dataclass
from typing import NamedTuple

from incluster.store.keys import Key


class Bar(NamedTuple):
    """A homology class, with the scales of its birth and death.

    The simplices are those that create and destroy it, as sorted keys. An essential class has death `inf` and no
    death simplex; it is `truncated` if that may be only because the filtration stops at `eps`.
    """

    birth: float
    death: float
    birth_simplex: tuple[Key, ...]
    death_simplex: tuple[Key, ...] | None
    truncated: bool

    @property
    def dim(self) -> int:
        return len(self.birth_simplex) - 1

    @property
    def length(self) -> float:
        return self.death - self.birth


@dataclass(frozen=True, slots=True)
class BarRose:
    """The length of `bar` rose above `on`. `count` is the new number of active bars."""

    seq: int
    bar: Bar
    count: int


@dataclass(frozen=True, slots=True)
class BarFell:
    """An active bar, last observed as `bar`, fell below `off` or disappeared. `count` active bars remain."""

    seq: int
    bar: Bar
    count: int


BarEvent = BarRose | BarFell
