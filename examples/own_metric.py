"""Property-test a custom metric: random writes, with every result checked against recomputation."""

from difflib import SequenceMatcher

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from incluster import Engine
from incluster.testing import state_machine


def compute_distance(first, second):
    """This is not symmetric, since `ratio` depends on the order of its arguments."""
    return 1 - SequenceMatcher(None, first, second).ratio()


def compute_symmetric_distance(first, second):
    return max(compute_distance(first, second), compute_distance(second, first))


words = st.text("abc", min_size=3, max_size=6)
views = [Engine.components, Engine.linkage]  # Omit this to test every view.
hypothesis_settings = settings(
    max_examples=50, stateful_step_count=5, deadline=None, derandomize=True, phases=["generate"]
)

for metric in (compute_distance, compute_symmetric_distance):
    machine = state_machine(words, views=views, metric=metric, eps=0.5)  # For pytest: `TestMine = machine.TestCase`.
    try:
        run_state_machine_as_test(machine, settings=hypothesis_settings)
    except AssertionError as error:
        print(f"{metric.__name__} fails: {error}")
    else:
        print(f"{metric.__name__} passes")
