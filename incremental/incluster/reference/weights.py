"""The `weights` argument of the definitions."""

from typing import Any

import numpy as np

from incluster.runtime.arrays import Float64Array
from incluster.store.weights import validate_weights


def read_weights(weights: Any, point_count: int) -> Float64Array:
    return np.ones(point_count) if weights is None else validate_weights(weights, point_count)
