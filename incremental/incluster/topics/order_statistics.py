"""Order statistics of each word's counts within each cluster of documents."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from incluster.runtime.arrays import NONE, Float32Array, Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.topics.count_matrix import CSRArrays, get_document_entries, to_csr_arrays


class SortedCounts(NamedTuple):
    """Each packed value has its group index above the bits of a float32, so that one sort orders all groups."""

    group_keys: Int64Array  # Per group: `label * word_count + word`.
    group_ends: Int64Array
    packed_values: Int64Array

    def get_nth_largest(self, rank: int) -> Float32Array:
        return self.packed_values[self.group_ends - rank].astype(np.int32).view(np.float32)

    def count_at_least(self, bounds: Float64Array) -> Int64Array:
        """Count each group's values that are at least its bound, which must be positive."""
        packed_bounds = np.arange(len(bounds)) << 32 | bounds.astype(np.float32).view(np.int32)
        return np.asarray(self.group_ends - self.packed_values.searchsorted(packed_bounds))


def sort_counts_by_group(
    counts: csr_array, scale: Float64Array, labels: Int32Array, rank: int, min_value: float = 0.0
) -> SortedCounts:
    """Sort the scaled counts. Drop values below `min_value`, and then groups with fewer than `rank` values."""
    corpus, key_offsets = to_csr_arrays(counts), labels * np.int64(counts.shape[1])
    sizes = np.zeros(key_offsets.max() + counts.shape[1], np.int64)
    _count_group_sizes(corpus, scale, key_offsets, min_value, sizes)
    group_keys = np.flatnonzero(sizes >= rank)
    group_indices, packed = create_int32_array(len(sizes), NONE), np.empty(sizes[group_keys].sum() + 1, np.int64)
    group_indices[group_keys] = np.arange(len(group_keys))
    _pack_values(corpus, scale, key_offsets, min_value, group_indices, packed)
    packed[:-1].sort()
    return SortedCounts(group_keys, sizes[group_keys].cumsum(), packed[:-1])


@kernel
def _count_group_sizes(
    corpus: CSRArrays, scale: Float64Array, key_offsets: Int64Array, min_value: float, sizes: Int64Array
) -> None:
    for document in range(len(scale)):
        words, counts = get_document_entries(corpus, document)
        label_sizes, factor = sizes[key_offsets[document] :], scale[document]
        for index in range(len(words)):
            label_sizes[np.uint32(words[index])] += counts[index] * factor >= min_value


@kernel
def _pack_values(
    corpus: CSRArrays,
    scale: Float64Array,
    key_offsets: Int64Array,
    min_value: float,
    group_indices: Int32Array,
    packed: Int64Array,
) -> None:
    """Branchless compaction: every value is written, but only a selected one is kept. `packed` needs an extra slot."""
    end = 0
    for document in range(len(scale)):
        words, counts = get_document_entries(corpus, document)
        label_groups, factor = group_indices[key_offsets[document] :], scale[document]
        for index in range(len(words)):
            group, value = label_groups[np.uint32(words[index])], counts[index] * factor
            packed[np.uint64(end)] = np.int64(group) << 32 | np.float32(value).view(np.int32)
            end += (group != NONE) & (value >= min_value)
