"""Events about the set of farthest-first heads."""

from dataclasses import dataclass

from incluster.algorithms.farthest_first import point_order
from incluster.algorithms.farthest_first.order import GreedyOrder
from incluster.store.keys import Key
from incluster.views.view import View
from incluster.views.watcher import Watcher


@dataclass(frozen=True, slots=True)
class HeadsChanged:
    """The keys that were added to the first k heads (`came`) and removed from them (`went`), each in head order."""

    seq: int
    came: tuple[Key, ...]
    went: tuple[Key, ...]


class HeadsWatcher(Watcher[list[Key], HeadsChanged]):
    def __init__(self, view: View, order: GreedyOrder, k: int) -> None:
        self._order, self._k = order, k
        super().__init__(view, [])

    def _take_snapshot(self, previous: list[Key]) -> list[Key]:
        self._order.synchronize_state()
        return point_order.get_head_keys(self._order, self._k)

    def _compute_events(self, previous: list[Key], current: list[Key], first_seq: int) -> list[HeadsChanged]:
        if current == previous or not (changed_keys := set(current).symmetric_difference(previous)):
            return []
        added, removed = (tuple(key for key in keys if key in changed_keys) for keys in (current, previous))
        return [HeadsChanged(first_seq, added, removed)]
