"""The incrementally maintained dendrogram of the live sites, for any method but single."""

import math

import numpy as np

from incluster.algorithms.agglomerative import bounding_volumes, methods
from incluster.algorithms.agglomerative.bounding_volumes import set_leaf_volume
from incluster.algorithms.agglomerative.bulk import build, underflow
from incluster.algorithms.agglomerative.online import nodes, replay_loop, replay_progress, task_queue
from incluster.algorithms.agglomerative.online.cluster_distance import can_quantize, create_height_evaluator
from incluster.algorithms.agglomerative.online.height_bounds import create_height_bounds, set_node_volume
from incluster.algorithms.agglomerative.online.neighbor_search import ReplayState
from incluster.algorithms.agglomerative.online.nodes import add_leaf, merge_nodes, set_merge_sequence
from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.data_structures import stack
from incluster.data_structures.union_find import find_root
from incluster.metrics.metric_space import MetricSpace, get_embedding
from incluster.runtime.arrays import Float64Array, Int32Array, compute_grown_capacity, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts
from incluster.store.store import Store

TIE_RTOL = 1e-12
"""Heights that are rounded sums are tied within this relative tolerance, so that rounding changes no merge."""
_MAX_PRUNING_DIMENSION = 3
"""In higher dimensions, bounding boxes and balls prune too few pairs."""
_MIN_SCAN_BUDGET = 2**19
"""A few milliseconds, which the fixed costs of a rebuild also take."""
_MAX_BACKOFF = 15
"""After consecutive replays exceed their budget, up to this many updates rebuild without attempting one."""
_TASKS_PER_SITE = 16
"""In high dimensions, each dirty cluster may need a task for most of the active clusters."""


class MergeTree(IncrementalState):
    """A rebuild runs the bulk algorithm. A repair replays the old merge sequence within a work budget."""

    uses_eps_graph = False

    def __init__(self, store: Store, method_name: str) -> None:
        super().__init__(store)
        self.method = methods.resolve_method(method_name, store.metric)
        self._backoff = self._remaining_skips = 0

    def rebuild_state(self) -> None:
        if self.store.count_sites():
            merges = build.compute_merges(self.store, self.method)
        else:
            merges = Merges(create_int32_array(), create_int32_array(), np.zeros(0))
        self._load_merges(merges, self.store.site_weight)

    def repair_state(self, changes: ChangeSet) -> bool:
        space, site_weight, site_count = self.store.space, self.store.site_weight, self.store.count_sites()
        if site_count < 2 or self.sequence.length.item() == 0:
            return False
        if self.method.multiplies_weights:
            self.store.require_factor_weights(changes.sites, f"{self.method.name} linkage")
        if self._remaining_skips:
            self._remaining_skips -= 1
            return False
        if len(site_weight) > len(self.nodes.leaf_of_site):
            self._load_merges(self.get_merges(), self._get_leaf_weights(changes.previous_multiplicity))
        replay = self._replay
        replay.tasks.remaining_budget[0] = self._compute_repair_budget(site_count)
        self._evaluator.begin_replay(space, site_count)
        replay_loop.begin_replay(replay, space, changes.sites, changes.previous_multiplicity, site_weight)
        if not self._run_replay():
            self._remaining_skips, self._backoff = self._backoff, min(2 * self._backoff + 1, _MAX_BACKOFF)
            return False
        self._backoff = 0
        replay_loop.finish_replay(replay.progress, replay.nodes)
        self._evaluator.finish_replay()
        if underflow.may_underflow(space, self.method, self.sequence.height):
            self._load_merges(build.correct_underflow(self.store, self.method, self.get_merges()), site_weight)
        return True

    def get_max_pending_count(self) -> int:
        return 16 + math.isqrt(self.store.count_sites())

    def get_merges(self) -> Merges:
        return self._get_merge_range(0, self.sequence.length.item())

    def get_merges_from_height(self, height: float, count: int) -> Merges:
        """Return up to `count` consecutive merges, starting with the first at or above `height`."""
        length = self.sequence.length.item()
        start = int(self.sequence.running_max_height[:length].searchsorted(height))
        return self._get_merge_range(start, min(start + count, length))

    def get_last_heights(self, count: int) -> Float64Array:
        length = self.sequence.length.item()
        return self.sequence.height[length - count : length][::-1].copy()

    def get_cophenetic_distance(self, first_site: int, second_site: int) -> float:
        first, second = self.nodes.leaf_of_site.item(first_site), self.nodes.leaf_of_site.item(second_site)
        return self.nodes.height.item(nodes.find_common_ancestor(self.nodes, first, second))

    def get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        merge_count = self.sequence.length.item() + 1 - (k or 1)
        root = nodes.find_cluster_root(self.nodes, self.nodes.leaf_of_site.item(site), merge_count, height)
        members = nodes.create_subtree_list(self.nodes.site_count.item(root))
        nodes.collect_sites(self.nodes, root, members, 0)
        return members.node

    def _get_leaf_weights(self, previous_multiplicity: Int32Array) -> Float64Array:
        """Return the weight that each site had at the last synchronization."""
        weights, sites = np.zeros(self.store.site_capacity), np.flatnonzero(previous_multiplicity)
        weights[sites] = self.nodes.weight[self.nodes.leaf_of_site[sites]]
        return weights

    def _get_merge_range(self, start: int, stop: int) -> Merges:
        table, unions = self.nodes, self.sequence.node[start:stop]
        first, second = table.lowest_rank_site[table.left[unions]], table.lowest_rank_site[table.right[unions]]
        return Merges(first, second, table.height[unions])

    def _run_replay(self) -> bool:
        replay, batch, space = self._replay, self._replay.batch, self.store.space
        while (status := replay_loop.advance_replay(replay, space, self._evaluator.uses_scan)) != replay_loop.DONE:
            if status == replay_loop.BUDGET_EXCEEDED or not self._evaluator.evaluate_batch(space):
                return False
            if status == replay_loop.NEEDS_FARTHEST_PAIR:
                self.nodes.farthest_pair[self.nodes.parent[batch.query.item()]] = batch.farthest_pair[0]
                batch.size[0] = 0
        return True

    def _compute_repair_budget(self, site_count: int) -> int:
        """Return the number of node visits, or of scanned candidates, after which the replay yields to a rebuild."""
        pair_count = site_count**2 // 2
        if self._evaluator.uses_scan:
            return _MIN_SCAN_BUDGET + pair_count // 2
        if can_quantize(
            self._replay, self.store.space
        ):  # A rebuild by matrix products costs about `pair_count / 16` visits.
            return 65536 + pair_count // 40
        if not 0 < self._replay.volumes.centroid_offset.shape[1] <= _MAX_PRUNING_DIMENSION:
            pairs_per_visit = 4.0
        elif self.method.has_centroids or self.method.code == methods.COMPLETE:
            pairs_per_visit = math.inf  # In low dimensions, these builds compute distances only for nearby pairs.
        else:
            pairs_per_visit = 50.0
        return 16384 + 64 * site_count + int(pair_count / pairs_per_visit)

    def _load_merges(self, merges: Merges, site_weight: Float64Array) -> None:
        """Reallocate all tables for the store's site capacity, and initialize them from `merges`."""
        # The store's capacity grows in small steps for wide rows, and each reallocation empties the block table.
        space, site_capacity = self.store.space, max(len(site_weight), compute_grown_capacity(len(merges.height)))
        node_capacity, embedding = 3 * site_capacity, get_embedding(space)
        has_boxes = (
            self.method.code == methods.COMPLETE
            and space.kind in bounding_volumes.SUPPORTED_METRICS
            and embedding.embedded_dimension <= _MAX_PRUNING_DIMENSION
        )
        self.nodes = nodes.create_node_table(self.method.code, site_capacity, node_capacity)
        self.sequence = nodes.create_merge_sequence(site_capacity)
        self._replay = replay = ReplayState(
            nodes=self.nodes,
            height_bounds=create_height_bounds(self.method, embedding),
            volumes=bounding_volumes.create_bounding_volumes(space, site_capacity, node_capacity, has_boxes),
            progress=replay_progress.create_replay_progress(self.sequence, node_capacity),
            tasks=task_queue.create_task_queue(_TASKS_PER_SITE * site_capacity),
            batch=task_queue.create_height_batch(site_capacity),
            tie_rtol=0.0 if self.method.code == methods.COMPLETE else TIE_RTOL,
            node_stack=stack.create_stack(node_capacity),
            expanded_nodes=stack.create_stack(site_capacity),
            lower_bound=np.zeros(node_capacity),
        )
        self.marked_nodes = replay.progress.marked_nodes
        _build_nodes(replay, space, merges, site_weight, np.arange(node_capacity, dtype=np.int32))
        self._evaluator = create_height_evaluator(replay, space)


@kernel
def _build_nodes(
    replay: ReplayState, space: MetricSpace, merges: Merges, site_weight: Float64Array, union_find: Int32Array
) -> None:
    table, sequence = replay.nodes, replay.progress.old_sequence
    for site in range(len(site_weight)):
        if site_weight[site]:
            set_leaf_volume(replay.volumes, space, add_leaf(table, site, site_weight[site]), site)
    for step, height in enumerate(merges.height):
        poll_interrupts(step, 1024)
        first = find_root(union_find, table.leaf_of_site[merges.first[step]])
        second = find_root(union_find, table.leaf_of_site[merges.second[step]])
        sequence.node[step] = union_find[first] = union_find[second] = merge_nodes(table, space, first, second, height)
        set_node_volume(replay.volumes, table, sequence.node[step])
    set_merge_sequence(sequence, table, sequence.node[: len(merges.height)], 0)
