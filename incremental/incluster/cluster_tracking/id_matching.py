"""Matches old cluster ids to new groups by overlap, and describes the result as events."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from incluster.events import Born, Died, Event, Merged, Split

type GroupSorter = Callable[[list[int]], list[int]]
"""Sorts groups by their minimum keys. It traverses their members, so it is called only to break a tie."""
type _IdLists = dict[int, list[int]]


@dataclass(slots=True)
class ClusterTransition:
    """The effect of one commit on the clusters that it touched."""

    old_sizes: dict[int, int]  # By id.
    new_sizes: dict[int, int]  # By id.
    overlaps: list[tuple[int, int]]  # The old and new ids that share a point. May be empty if no point changed id.

    def to_events(self, last_seq: int, old_ids: Set[int], new_ids: Set[int]) -> list[Event]:
        """Return the events, numbered from `last_seq + 1`. Clusters not in `old_ids` or `new_ids` count as absent."""
        added_ids = {id for id in new_ids if id not in old_ids}
        removed_ids = {id for id in old_ids if id not in new_ids}
        events: list[Event] = []
        seq = last_seq
        if self.overlaps:
            targets, sources = self._index_overlaps(old_ids, new_ids)
            for old_id, target_ids in targets.items():
                if len(target_ids) > 1:
                    events.append(Split(seq := seq + 1, old_id, tuple(target_ids)))
                    added_ids.difference_update(target_ids)
                    removed_ids.discard(old_id)
            for new_id in sorted(sources):
                if len(source_ids := sources[new_id]) > 1:
                    events.append(Merged(seq := seq + 1, new_id, tuple(source_ids)))
                    added_ids.discard(new_id)
                    removed_ids.difference_update(source_ids)
        if added_ids:
            events += [Born(seq := seq + 1, id) for id in sorted(added_ids)]
        if removed_ids:
            events += [Died(seq := seq + 1, id) for id in sorted(removed_ids)]
        return events

    def _index_overlaps(self, old_ids: Set[int], new_ids: Set[int]) -> tuple[_IdLists, _IdLists]:
        """Return the sorted new ids by ascending old id, and the sorted old ids by new id."""
        targets: _IdLists = {}
        sources: _IdLists = {}
        for old_id, new_id in sorted(self.overlaps):
            if old_id in old_ids and new_id in new_ids:
                targets.setdefault(old_id, []).append(new_id)
                sources.setdefault(new_id, []).append(old_id)
        return targets, sources


def match_ids_by_overlap(overlap_sizes: dict[tuple[int, int], int], sort_by_min_key: GroupSorter) -> dict[int, int]:
    """Return the id that each group inherits, given the number of points shared by each (old id, group).

    This is a greedy matching, in order of descending overlap, then older id, then minimum key.
    """
    group_to_id: dict[int, int] = {}
    matched_ids = set()
    candidates = sorted([(-size, id, group) for (id, group), size in overlap_sizes.items()])
    for index, (priority, id, group) in enumerate(candidates):
        if id in matched_ids or group in group_to_id:
            continue
        stop = index + 1
        while stop < len(candidates) and candidates[stop][1] == id and candidates[stop][0] == priority:
            stop += 1
        if stop > index + 1:
            group = sort_by_min_key([tied for _, _, tied in candidates[index:stop] if tied not in group_to_id])[0]
        group_to_id[group] = id
        matched_ids.add(id)
    return group_to_id
