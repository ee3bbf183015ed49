"""Checks the ids, events, changes and summaries of a clustering at each commit, which `verify()` cannot do."""

from dataclasses import dataclass, field

from incluster import reference
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.engine import Engine
from incluster.events import Event
from incluster.reference.cluster_ids import Cluster, select_visible_clusters
from incluster.store.keys import Key
from incluster.verification.clustering import compute_reference_summary
from incluster.views.clustering import Clustering


@dataclass
class _ExpectedLog:
    visible_clusters: dict[int, Cluster]
    events: list[Event] = field(default_factory=list)
    received_events: list[Event] = field(default_factory=list)


@dataclass
class _Consumer:
    """A copy of the memberships, which applies the changes of every `interval`-th commit."""

    interval: int
    position: int = 0
    labels: dict[Key, int] = field(default_factory=dict)


class ClusterIdChecker:
    """Compares one view with the reference after each commit."""

    def __init__(self, engine: Engine, view: Clustering) -> None:
        initial_clusters = _group_keys_by_label(engine, view).values()
        self._clusters: dict[int, Cluster] = reference.assign_stable_ids({}, initial_clusters, 0)
        self._next_id, self._commit_count = len(self._clusters), 0
        self._logs_by_sizes = {(1, 1): _ExpectedLog(self._clusters)}
        self._consumers: list[_Consumer] = []
        self.attach_view(view)

    def attach_view(self, view: Clustering) -> None:
        """Subscribe to `view`, which is the original, a copy of it, or the one in the reopened file."""
        self._view = view
        for sizes, log in self._logs_by_sizes.items():
            log.received_events = []
            view.subscribe(log.received_events.append, *sizes)

    def add_subscriber(self, min_size: int, exit_size: int) -> None:
        if (min_size, exit_size) not in self._logs_by_sizes:
            log = _ExpectedLog(select_visible_clusters(self._clusters, set(), min_size, exit_size))
            self._logs_by_sizes[min_size, exit_size] = log
            self._view.subscribe(log.received_events.append, min_size, exit_size)

    def add_consumer(self, engine: Engine, interval: int) -> None:
        self._consumers.append(_Consumer(interval))
        self._check_changes(engine, self._consumers[-1])
        self._check_summaries(engine, min_size=interval)

    def check_commit(self, engine: Engine) -> None:
        actual = _group_keys_by_label(engine, self._view)
        expected = reference.assign_stable_ids(self._clusters, actual.values(), self._next_id)
        assert actual == expected, f"the clusters {self._clusters} became {actual}, not {expected}"
        assert {id: self._view.members(id) for id in self._view.sizes()} == expected
        self._clusters, self._next_id = expected, max([self._next_id, *(id + 1 for id in expected)])
        self._commit_count += 1
        for sizes, log in self._logs_by_sizes.items():
            self._check_events(log, *sizes)
            self._check_noise(engine, sizes[0])
        for consumer in self._consumers:
            if self._commit_count % consumer.interval == 0:
                self._check_changes(engine, consumer)
        if self._commit_count.bit_count() % 2:  # The Thue-Morse sequence: reads are 1, 2 or 3 commits apart.
            self._check_summaries(engine, min_size=1 + self._commit_count % 3)

    def _check_events(self, log: _ExpectedLog, min_size: int, exit_size: int) -> None:
        visible_clusters = select_visible_clusters(self._clusters, log.visible_clusters.keys(), min_size, exit_size)
        expected = reference.compute_events(log.visible_clusters, visible_clusters, len(log.events))
        assert log.received_events == expected, (
            f"with min_size={min_size} and exit_size={exit_size} the events were {log.received_events}, not {expected}"
        )
        log.received_events.clear()
        log.visible_clusters, log.events = visible_clusters, log.events + expected
        assert self._view.events(0, min_size, exit_size) == log.events

    def _check_noise(self, engine: Engine, min_size: int) -> None:
        id_of_key = {key: id for id, keys in self._clusters.items() if len(keys) >= min_size for key in keys}
        expected = [id_of_key.get(key, NOISE) for key in engine]
        assert self._view.labels(min_size).tolist() == [self._view.label(key, min_size) for key in engine] == expected

    def _check_summaries(self, engine: Engine, min_size: int) -> None:
        expected = [
            compute_reference_summary(engine.store, id, engine.store.find_rows(list(keys)))
            for id, keys in sorted(self._clusters.items(), key=lambda item: (-len(item[1]), item[0]))
            if len(keys) >= min_size
        ]
        actual = self._view.summarize_clusters(min_size)
        assert actual == expected, f"with min_size={min_size} the summaries were {actual}, not {expected}"

    def _check_changes(self, engine: Engine, consumer: _Consumer) -> None:
        changes = self._view.get_changes(consumer.position)
        assert len({change.key for change in changes}) == len(changes), f"a key is repeated in {changes}"
        for seq, key, cluster_id in changes:
            assert seq > consumer.position, f"the change {seq} was delivered after {consumer.position}"
            assert consumer.interval > 1 or consumer.labels.get(key) != cluster_id, f"{key!r} did not change"
            consumer.position = seq
            if cluster_id is None:
                consumer.labels.pop(key, None)
            else:
                consumer.labels[key] = cluster_id
        assert consumer.labels == dict(zip(engine.keys(), self._view.labels().tolist(), strict=True))


def _group_keys_by_label(engine: Engine, view: Clustering) -> dict[int, set[Key]]:
    clusters: dict[int, set[Key]] = {}
    for key in engine:
        clusters.setdefault(view.label(key), set()).add(key)
    clusters.pop(NOISE, None)
    return clusters
