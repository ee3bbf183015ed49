"""A linkage matrix in the Newick format, by Gary Olsen's grammar."""

import re

import numpy as np

from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.store.key_text import format_distinct_keys
from incluster.store.keys import Key

# A label has only printing characters, blanks and tabs, even in quotes. UTF-8 cannot encode a surrogate.
_FORBIDDEN_CHARACTER = re.compile("[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Stricter than the grammar, since readers reserve more punctuation. An unquoted underscore means a blank.
_UNQUOTED_LABEL = re.compile("[A-Za-z0-9.-]+")


def format_newick(z: Float64Array2D, keys: list[Key]) -> str:
    """Return the tree of the linkage matrix `z`, whose leaves are `keys`, in O(n) and without recursion."""
    if not keys:
        return ";"
    labels = [*map(_quote_label, format_distinct_keys(keys, _FORBIDDEN_CHARACTER))]
    children = z[:, :2].astype(np.int64)
    left_nodes, right_nodes = children.T.tolist()
    lengths = _format_branch_lengths(children, z)
    parts: list[str] = []
    stack: list[int | str] = [2 * len(z)]  # Nodes to expand, and the text between them.
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            parts.append(item)
        elif item < len(keys):
            parts.append(labels[item])
        else:
            row = item - len(keys)
            stack += f":{lengths[2 * row + 1]})", right_nodes[row], f":{lengths[2 * row]},", left_nodes[row], "("
    return "".join(parts) + ";"


def _quote_label(text: str) -> str:
    return text if _UNQUOTED_LABEL.fullmatch(text) else "'" + text.replace("'", "''") + "'"


def _format_branch_lengths(children: Int64Array, z: Float64Array2D) -> list[str]:
    """Return the parent's height minus the child's, for each of `children.ravel()`."""
    parent_heights, child_heights = z[:, [2]], np.append(np.zeros(len(z) + 1), z[:, 2])[children]
    lengths = np.zeros(children.shape)
    np.subtract(parent_heights, child_heights, out=lengths, where=parent_heights != child_heights)  # Not ∞ − ∞.
    # The grammar has no infinity, but a number that overflows is parsed as one.
    return [repr(length).replace("inf", "1e999") for length in lengths.ravel().tolist()]
