"""The change feed: which keys changed cluster after a given position.

As in CouchDB, only the latest change of each key is kept, so a consumer's lag does not add to its cost.
"""

from typing import Any, NamedTuple

import numpy as np

from incluster.algorithms.partition import Partition
from incluster.cluster_tracking import change_table
from incluster.cluster_tracking.change_table import LIVE_LIST, REMOVED, TOMBSTONE_LIST
from incluster.errors import InputError, LimitError
from incluster.events import MembershipChange
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, compute_grown_capacity, create_int32_array
from incluster.store.keys import Key, KeyEncoder
from incluster.store.store import Store

MIN_RETAINED_TOMBSTONES = 10_000
"""A feed retains this many removed keys, or as many as there have been live points at once, whichever is more."""

_ENTRIES_PER_CALL = 1 << 16
"""Other threads and signal handlers run only between kernel calls."""
_ADVICE = "clear your copy of the memberships, and continue from get_changes(after=0)"


class ChangeColumns(NamedTuple):
    """Changes as built-in values. The cluster id of a removed key is `REMOVED`."""

    seqs: list[int]
    keys: list[Key]
    cluster_ids: list[int]


def create_unrecorded_position_error(position: int, next_start_seq: int) -> InputError:
    """Return the error for a position in a clustering that has no feed."""
    if position < next_start_seq:
        return LimitError(f"the changes after {position} were discarded when the view was closed", advice=_ADVICE)
    return InputError(f"this clustering has recorded no changes, so {position} is not a position", advice=_ADVICE)


class ChangeFeed:
    """It starts empty at `min_position`. Positions before that belong to an earlier feed.

    Attributes:
        is_loaded: Whether it comes from a file or a pickle.
        backup_seq: In a restored backup, until the first read, the last position that the backup had. A consumer's
            later position is from commits that were lost, even if new commits have reused its number.
    """

    def __init__(self, store: Store, min_position: int, max_tombstones: int = 0) -> None:
        self._store = store
        self._table = change_table.create_change_table(min_position, max(max_tombstones, MIN_RETAINED_TOMBSTONES))
        self._key_encoder = KeyEncoder()  # The store's encoder forgets a key when it is removed.
        self._committed_surrogate_code = NONE
        self.is_loaded = False
        self.backup_seq: int | None = None

    @property
    def last_seq(self) -> int:
        return self._table.last_seq.item() + self._table.staged_count.item()

    def get_counters(self) -> dict[str, int]:
        """Return the last sequence number, and the constructor's arguments for a copy."""
        table = self._table
        min_position, max_tombstones = table.min_position.item(), table.max_tombstone_count.item()
        counters = {"seq": self.last_seq, "min_position": min_position, "max_tombstones": max_tombstones}
        return counters if self.backup_seq is None else {**counters, "backup_seq": self.backup_seq}

    def stage_commit(self, partition: Partition, group_to_id: Int64Array, renamed_groups: Int32Array) -> None:
        """Record the changes of the commit in progress, which `partition` has applied. Idempotent."""
        arrays = self._store.arrays
        while not change_table.stage_candidates(self._table, partition, arrays, group_to_id, renamed_groups):
            self._reserve_entries(arrays.rows.end.item() - arrays.rows.committed_end.item())
        if self._store.key_encoder.surrogate_code_to_key or self._key_encoder.surrogate_code_to_key:
            self._translate_staged_codes()
        change_table.unstage_unchanged_keys(self._table)

    def revert_commit(self) -> None:
        table = self._table
        if table.staged_version.item() == self._store.version:
            table.staged_count[0] = 0
            self._release_unused_codes(np.arange(self._key_encoder.last_surrogate_code, self._committed_surrogate_code))

    def confirm_position(self, position: int) -> None:
        """Refuse a position that a restored backup never issued. Once one is valid, new ones will be issued."""
        self._validate_position(position, self.last_seq if self.backup_seq is None else self.backup_seq)
        self.backup_seq = None

    def get_changes(self, after: int) -> list[MembershipChange]:
        self._validate_position(after, self.last_seq)
        seqs, keys, ids = self._list_entries(after, (LIVE_LIST, TOMBSTONE_LIST) if after else (LIVE_LIST,))
        if seqs:
            seqs[-1] = self.last_seq  # A snapshot omits removed keys, but its end is the current position.
        cluster_ids = [None if id == REMOVED else id for id in ids]
        return list(map(MembershipChange, seqs, keys, cluster_ids, strict=True))

    def dump_changes(self, after: int = 0) -> ChangeColumns:
        """Return the entries that follow `after`, and then the staged changes, which supersede them."""
        table, count = self._table, self._table.staged_count.item()
        last_seq = table.last_seq.item()
        seqs = list(range(last_seq + 1, last_seq + count + 1))
        keys, ids = self._key_encoder.decode_keys(table.staged_code[:count]), table.staged_id[:count].tolist()
        if after == last_seq:
            return ChangeColumns(seqs, keys, ids)
        entries = self._list_entries(after, (LIVE_LIST, TOMBSTONE_LIST))
        return ChangeColumns(entries.seqs + seqs, entries.keys + keys, entries.cluster_ids + ids)

    def load_changes(self, changes: ChangeColumns, backup_seq: int | None) -> None:
        """Fill an empty feed from `changes`, which may be in any order, and may include superseded ones."""
        self.is_loaded, self.backup_seq = True, backup_seq
        seqs, ids = np.array(changes.seqs, np.int64), np.array(changes.cluster_ids, np.int64)
        latest_index = {changes.keys[index]: index for index in seqs.argsort().tolist()}
        indices = np.array(list(latest_index.values()), np.int64)
        is_live = self._store.find_rows(list(latest_index)) != NONE
        is_retained = (ids[indices] == REMOVED) & (seqs[indices] > self._table.min_position.item())
        indices = indices[is_live | is_retained]
        indices = indices[seqs[indices].argsort()]
        self._add_entries(seqs[indices], [changes.keys[index] for index in indices.tolist()], ids[indices])

    def record_labels(self, keys: list[Key], cluster_ids: Int64Array) -> None:
        """Between commits, add a change for each of `keys` whose entry is missing or differs."""
        indices = np.flatnonzero(self.find_cluster_ids(keys) != cluster_ids)
        seqs = self.last_seq + 1 + np.arange(len(indices))
        self._add_entries(seqs, [keys[index] for index in indices.tolist()], cluster_ids[indices])

    def find_cluster_ids(self, keys: list[Key]) -> Int64Array:
        """Between commits, return the cluster id of each key, or `REMOVED`."""
        change_table.apply_staged_changes(self._table)
        return np.append(self._table.cluster_id, REMOVED)[self._find_entries(self._key_encoder.find_codes(keys))]

    def select_current_changes(self, changes: ChangeColumns) -> ChangeColumns:
        """Return those of `changes` that the table still has."""
        entries = self._find_entries(self._key_encoder.find_codes(changes.keys))
        indices = np.flatnonzero((entries != NONE) & (self._table.seq[entries] == changes.seqs)).tolist()
        columns: list[Any] = [[column[index] for index in indices] for column in changes]
        return ChangeColumns(*columns)

    def _validate_position(self, position: int, max_position: int) -> None:
        change_table.apply_staged_changes(self._table)
        if 0 < position < (min_position := self._table.min_position.item()):
            message = f"the changes after {position} are no longer kept, only those after {min_position}"
            raise LimitError(message, advice=_ADVICE)
        if position > max_position:
            message = f"the feed has not issued the position {position}, only those up to {max_position}"
            raise InputError(message, advice=f"if an older backup was restored, {_ADVICE}")

    def _list_entries(self, after: int, list_indices: tuple[int, ...]) -> ChangeColumns:
        table, count = self._table, 0
        entries = create_int32_array(min(len(table.seq), table.last_seq.item() - after))
        for list_index in list_indices:
            count += change_table.list_entries_after(table, list_index, after, entries[count:])
        entries = entries[table.seq[entries[:count]].argsort(kind="stable")]
        keys = self._key_encoder.decode_keys(table.key_code[entries])
        return ChangeColumns(table.seq[entries].tolist(), keys, table.cluster_id[entries].tolist())

    def _add_entries(self, seqs: Int64Array, keys: list[Key], cluster_ids: Int64Array) -> None:
        self._reserve_entries(len(keys))
        codes = self._key_encoder.assign_codes(keys)
        for start in range(0, len(codes), _ENTRIES_PER_CALL):
            chunk = slice(start, start + _ENTRIES_PER_CALL)
            change_table.load_entries(self._table, seqs[chunk], codes[chunk], cluster_ids[chunk])
        self._committed_surrogate_code = self._key_encoder.last_surrogate_code

    def _find_entries(self, codes: Int64Array) -> Int32Array:
        entries = create_int32_array(len(codes))
        change_table.find_entries(self._table, codes, entries)
        return entries

    def _reserve_entries(self, count: int) -> None:
        table = self._table
        size = table.free_list.allocated_count.item() + table.dropped_count.item() + count
        if size > len(table.seq):
            # A window comes to have a tombstone for each live key. Growing to that in steps would pause it at each.
            capacity = compute_grown_capacity(max(size, 2 * len(self._store)))
            self._table = change_table.grow_change_table(table, capacity)

    def _translate_staged_codes(self) -> None:
        table, encoder = self._table, self._key_encoder
        for code in table.dropped_codes[: table.dropped_count.item()].tolist():
            encoder.release_code(code)
        table.dropped_count[0], self._committed_surrogate_code = 0, encoder.last_surrogate_code
        codes = table.staged_code[: table.staged_count.item()]
        codes[:] = list(map(encoder.assign_code, self._store.key_encoder.decode_keys(codes)))

    def _release_unused_codes(self, codes: Int64Array) -> None:
        for code in codes[self._find_entries(codes) == NONE].tolist():
            self._key_encoder.release_code(code)
