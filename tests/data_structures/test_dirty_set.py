from incluster.data_structures.dirty_set import clear_dirty_set, create_dirty_set, mark_dirty, pop_dirty
from incluster.data_structures.growth import grow_container
from incluster.data_structures.stack import get_items


def create_marked_set(capacity, items):
    dirty = create_dirty_set(capacity)
    for item in items:
        mark_dirty(dirty, item)
    return dirty


def test_repeated_marks_add_item_once():
    dirty = create_marked_set(3, [2, 0, 2, 1, 0, 1])
    assert get_items(dirty.members).tolist() == [2, 0, 1]


def test_pop_returns_latest_item_which_can_be_marked_again():
    dirty = create_marked_set(4, [3, 1])
    assert pop_dirty(dirty) == 1
    assert dirty.is_member.nonzero()[0].tolist() == [3]
    mark_dirty(dirty, 1)
    assert get_items(dirty.members).tolist() == [3, 1]


def test_clear_resets_members_and_flags():
    dirty = create_marked_set(4, [3, 1])
    clear_dirty_set(dirty)
    assert len(get_items(dirty.members)) == 0
    assert not dirty.is_member.any()


def test_growth_preserves_members_and_leaves_original_unchanged():
    dirty = create_marked_set(2, [1, 0])
    grown_set = grow_container(dirty, 5)
    for item in (1, 4):
        mark_dirty(grown_set, item)
    assert get_items(grown_set.members).tolist() == [1, 0, 4]
    assert get_items(dirty.members).tolist() == [1, 0]
