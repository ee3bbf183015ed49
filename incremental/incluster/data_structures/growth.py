"""Growth of the named tuples of arrays that kernels use as tables."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from incluster.runtime.arrays import grow_array


@singledispatch
def grow_container(container: Any, capacity: int) -> Any:
    """Return a copy of `container` that can hold `capacity` items. Each container type registers its own rule."""
    raise TypeError(f"no growth rule is registered for {type(container).__name__}")


grow_container.register(np.ndarray, grow_array)


def grow_fields[Table: NamedTuple](table: Table, capacity: int, /, *names: str, **fill_values: float) -> Table:
    """Return a copy of `table` in which the given fields can hold `capacity` items. The other fields are shared.

    `names` are containers, or arrays whose new rows are zero. `fill_values` maps other arrays to their new rows' value.
    """
    grown = {name: grow_container(getattr(table, name), capacity) for name in names}
    filled = {name: grow_array(getattr(table, name), capacity, fill) for name, fill in fill_values.items()}
    return table._replace(**grown, **filled)
