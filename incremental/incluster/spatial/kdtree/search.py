"""Fixed-radius searches. They write (query, item) rows to `pairs` and return the row count, or `NONE` on overflow."""

from incluster.metrics.norms import compute_reduced_box_distance, compute_reduced_distance
from incluster.runtime.arrays import NONE, Float64Array, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT, KDTree, is_leaf, skip_subtree
from incluster.spatial.kdtree.traversal import find_next_preorder_leaf


@kernel
def query_radius(tree: KDTree, query: int, point: Float64Array, reduced_radius: float, pairs: Int32Array2D) -> int:
    """Pair `query` with each item within `reduced_radius` of `point`."""
    pair_count = 0
    leaf = find_next_preorder_leaf(tree, ROOT, point, point, reduced_radius)
    while leaf != NONE:
        if pair_count + BUCKET_CAPACITY > len(pairs):
            return NONE
        pair_count += _scan_leaf(tree, leaf, tree.size[leaf], query, point, reduced_radius, pairs[pair_count:])
        leaf = find_next_preorder_leaf(tree, skip_subtree(tree, leaf, ROOT), point, point, reduced_radius)
    return pair_count


@kernel
def find_nearby_subtree(tree: KDTree, point: Float64Array, min_size: int) -> int:
    """Return a small subtree near `point` that has at least `min_size` items, or else the root."""
    node = ROOT
    while not is_leaf(tree, node):
        child = tree.first_child[node]
        first_distance = _compute_distance_to_node(tree, child, point)
        nearer_child = child + (_compute_distance_to_node(tree, child + 1, point) < first_distance)
        if tree.size[nearer_child] < min_size:
            break
        node = nearer_child
    return node


@kernel
def _compute_distance_to_node(tree: KDTree, node: int, point: Float64Array) -> float:
    return compute_reduced_box_distance(tree.norm, tree.low[node], tree.high[node], point, point)


@kernel(hot=True)
def _scan_leaf(
    tree: KDTree,
    leaf: int,
    slot_count: int,
    query: int,
    point: Float64Array,
    reduced_radius: float,
    pairs: Int32Array2D,
) -> int:
    bucket, pair_count = ~tree.first_child[leaf], 0
    for slot in range(slot_count):
        pairs[pair_count, 0], pairs[pair_count, 1] = query, tree.bucket_items[bucket, slot]
        pair_count += compute_reduced_distance(tree.norm, tree.bucket_points[bucket, slot], point) <= reduced_radius
    return pair_count
