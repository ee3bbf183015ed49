"""Stable ids and events, from the clusters before and after one commit, as sets of keys."""

from collections.abc import Iterable, Mapping, Set

from incluster.events import Born, Died, Event, Merged, Split
from incluster.store.keys import Key, get_sort_key

Cluster = Set[Key]


def assign_stable_ids(old: Mapping[int, Cluster], new: Iterable[Cluster], next_id: int) -> dict[int, Cluster]:
    """Match ids greedily by overlap. Unmatched clusters get ids from `next_id` on, in order of minimum key."""
    clusters = sorted(new, key=lambda cluster: min(map(get_sort_key, cluster)))
    pairs = [
        (-len(old[cluster_id] & cluster), cluster_id, index)
        for cluster_id in old
        for index, cluster in enumerate(clusters)
    ]
    assigned: dict[int, Cluster] = {}
    for negated_overlap, cluster_id, index in sorted(pairs):
        if negated_overlap and cluster_id not in assigned and clusters[index] not in assigned.values():
            assigned[cluster_id] = clusters[index]
    return assigned | dict(enumerate([cluster for cluster in clusters if cluster not in assigned.values()], next_id))


def select_visible_clusters(
    clusters: Mapping[int, Cluster], old_ids: Set[int], min_size: int, exit_size: int
) -> dict[int, Cluster]:
    """Return the clusters that exist for a subscriber with these sizes, given those that did before the commit."""
    return {id: keys for id, keys in clusters.items() if len(keys) >= (exit_size if id in old_ids else min_size)}


def compute_events(
    old: Mapping[int, Cluster], new: Mapping[int, Cluster], seq: int = 0, min_size: int = 1
) -> list[Event]:
    """Return the events of the commit, numbered from `seq + 1`."""
    old_ids = sorted(id for id in old if len(old[id]) >= min_size)
    new_ids = sorted(id for id in new if len(new[id]) >= min_size)
    into = {old_id: tuple(new_id for new_id in new_ids if old[old_id] & new[new_id]) for old_id in old_ids}
    sources = {new_id: tuple(old_id for old_id in old_ids if old[old_id] & new[new_id]) for new_id in new_ids}
    splits = [id for id in old_ids if len(into[id]) > 1]
    merges = [id for id in new_ids if len(sources[id]) > 1]
    events: list[Event] = []
    for id in splits:
        events.append(Split(seq + len(events) + 1, id, into[id]))
    for id in merges:
        events.append(Merged(seq + len(events) + 1, id, sources[id]))
    for id in new_ids:
        if id not in old_ids and id not in merges and not any(id in into[split] for split in splits):
            events.append(Born(seq + len(events) + 1, id))
    for id in old_ids:
        if id not in new_ids and id not in splits and not any(id in sources[merge] for merge in merges):
            events.append(Died(seq + len(events) + 1, id))
    return events
