"""Alerts on the lengths of bars, with hysteresis.

A bar has no stable identity: in a sliding window, a cycle persists after its original points expire. The length of
the k-th longest bar is continuous in the points, so that length is monitored, for every k.
"""

from collections.abc import Callable

from incluster.views.bars import Bar, BarEvent, BarFell, BarRose
from incluster.views.view import View
from incluster.views.watcher import Watcher


class BarsWatcher(Watcher[list[Bar], BarEvent]):
    """A bar becomes *active* above the `on` threshold, and inactive below the `off` threshold."""

    def __init__(self, view: View, get_longest_bars: Callable[[int], list[Bar]], on: float, off: float) -> None:
        self._get_longest_bars, self._on_threshold, self._off_threshold = get_longest_bars, on, off
        super().__init__(view, [])

    def _take_snapshot(self, previous: list[Bar]) -> list[Bar]:
        """Return the active bars, longest first."""
        bars = self._get_longest_bars(requested_count := len(previous) + 1)
        while len(bars) == requested_count and bars[-1].length > self._on_threshold:
            bars = self._get_longest_bars(requested_count := 2 * requested_count)
        return [
            bar
            for index, bar in enumerate(bars)
            if bar.length > self._on_threshold or (index < len(previous) and bar.length >= self._off_threshold)
        ]

    def _compute_events(self, previous: list[Bar], current: list[Bar], first_seq: int) -> list[BarEvent]:
        if len(current) > len(previous):
            activated = range(len(previous), len(current))
            return [BarRose(seq, current[index], index + 1) for seq, index in enumerate(activated, first_seq)]
        deactivated = reversed(range(len(current), len(previous)))
        return [BarFell(seq, previous[index], index) for seq, index in enumerate(deactivated, first_seq)]
