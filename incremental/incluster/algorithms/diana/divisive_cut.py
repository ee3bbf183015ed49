"""The tracked cut of DIANA. One point can change every split, so each commit relabels all sites."""

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.algorithms.diana.divisive_tree import DivisiveTree
from incluster.runtime.arrays import Int32Array


class DivisiveCut(Cut[DivisiveTree]):
    is_history_dependent = True  # The rounding of a nearly tied gain depends on the order of reads.

    def __init__(self, state: DivisiveTree, split_rule: str, k: int | None, height: float | None) -> None:
        super().__init__(state)
        self._split_rule, self._k, self._height = split_rule, k, np.inf if height is None else height

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        return self.state.label_sites(sites, self._split_rule, self._k, self._height).astype(np.int32)
