"""Takens' delay embedding, which maps a signal to a stream of points. A periodic pattern becomes a loop."""

from collections import deque
from numbers import Real
from typing import Any

import numpy as np

from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.runtime.validation import validate_integer
from incluster.store.inputs import read_numbers


class DelayEmbedding:
    """Maps the sample at time t to the point (x[t − (dim−1)·lag], ..., x[t − lag], x[t]).

    The first (dim−1)·lag samples yield no point.

    Args:
        dim: The number of coordinates of a point.
        lag: The number of time steps between consecutive coordinates.

    Raises:
        InputError: `dim` or `lag` is not a positive integer.
    """

    def __init__(self, dim: int, lag: int = 1) -> None:
        self.dim, self.lag = validate_integer("dim", dim), validate_integer("lag", lag)
        self._span = (self.dim - 1) * self.lag
        self._recent: deque[float] = deque(maxlen=self._span)

    def push(self, sample: float) -> Float64Array | None:
        """Append one sample.

        Args:
            sample: The next value of the signal.

        Returns:
            The point that ends at `sample`, or None while there are too few samples.

        Raises:
            InputError: `sample` is not a finite number. Nothing was changed.
        """
        if not isinstance(sample, Real):
            raise InputError(f"a sample must be one number, not {sample!r}")
        points = self.extend([sample])
        return points[0] if len(points) else None

    def extend(self, samples: Any) -> Float64Array2D:
        """Append several samples.

        Args:
            samples: The next values of the signal.

        Returns:
            The points that end at `samples`, one per row.

        Raises:
            InputError: `samples` is not a flat sequence of finite numbers. Nothing was changed.
        """
        try:
            new_samples = read_numbers(samples).astype(np.float64)
        except InputError as error:
            raise InputError(f"samples must be numbers: {error}") from None
        if new_samples.ndim != 1:
            raise InputError(f"samples must be a flat sequence of numbers, not of shape {new_samples.shape}")
        for index in np.flatnonzero(~np.isfinite(new_samples)):
            raise InputError(f"sample {index} is {new_samples[index]}, not a finite number")
        signal = np.concatenate([self._recent, new_samples])
        self._recent.extend(new_samples.tolist())
        starts = np.arange(len(signal) - self._span)
        return signal.take(np.add.outer(starts, self.lag * np.arange(self.dim)))

    def __repr__(self) -> str:
        return f"DelayEmbedding(dim={self.dim}, lag={self.lag})"
