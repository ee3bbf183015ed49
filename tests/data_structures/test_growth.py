from typing import NamedTuple

import numpy as np
import pytest

from incluster.data_structures.free_list import FreeList, allocate_slot, create_free_list
from incluster.data_structures.growth import grow_container, grow_fields
from incluster.runtime.arrays import NONE, Float64Array2D, Int32Array, Int64Ref, create_int32_array, create_ref


class NodeTable(NamedTuple):
    epoch: Int64Ref
    parent: Int32Array
    coordinates: Float64Array2D
    free_list: FreeList


@pytest.fixture
def table():
    return NodeTable(create_ref(), create_int32_array(2, 7), np.ones((2, 2)), grow_container(create_free_list(), 2))


def test_new_rows_are_zero_or_given_fill_value(table):
    grown_table = grow_fields(table, 3, "coordinates", parent=NONE)
    assert grown_table.coordinates.tolist() == [[1, 1], [1, 1], [0, 0]]
    assert grown_table.parent.tolist() == [7, 7, NONE]
    assert grown_table.parent.dtype == np.int32


def test_unlisted_fields_are_shared(table):
    assert grow_fields(table, 3, "parent").epoch is table.epoch


def test_smaller_capacity_does_not_truncate(table):
    assert grow_fields(table, 1, "parent").parent.tolist() == [7, 7]


def test_container_grows_by_its_registered_rule(table):
    allocate_slot(table.free_list)
    grown_table = grow_fields(table, 4, "free_list")
    assert [allocate_slot(grown_table.free_list) for _ in range(3)] == [1, 2, 3]
    assert table.free_list.allocated_count.item() == 1


def test_unregistered_container_raises_type_error():
    with pytest.raises(TypeError, match="no growth rule is registered for list"):
        grow_container([], 3)
