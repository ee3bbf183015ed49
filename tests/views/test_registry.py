"""Views that are defined outside the package."""

import csv
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from incluster import Engine, InputError, StateError, VerificationError, View, register_view
from incluster.testing import state_machine
from incluster.views.tables import ViewColumn, ViewEdges


@pytest.fixture
def docs_namespace(view_registry):
    """The namespace of the example in docs/architecture.md, after it has registered its view."""
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], namespace)
    return namespace


def create_outliers_machine():
    machine = state_machine()
    assert len(machine.view_factories) == 15
    machine.view_factories = machine.view_factories[-1:]  # The built-in views have their own tests.
    return machine


def test_documented_view_passes_the_default_state_machine(docs_namespace, monkeypatch):
    repair_state, repairs = docs_namespace["IsolatedSites"].repair_state, []
    monkeypatch.setattr(
        docs_namespace["IsolatedSites"], "repair_state", lambda *args: repairs.append(0) or repair_state(*args)
    )
    run_state_machine_as_test(create_outliers_machine())
    assert len(repairs) > 100


def test_state_machine_fails_without_former_neighbors(docs_namespace):
    docs_namespace["IsolatedSites"].tracks_former_neighbors = False
    with pytest.raises(VerificationError, match=r"outliers\(\): keys\(\) is"):
        run_state_machine_as_test(create_outliers_machine(), settings=settings(phases=[Phase.generate]))


def test_registered_view_is_shared_pickled_and_closed(docs_namespace):
    engine, view = docs_namespace["engine"], docs_namespace["outliers"]
    assert engine.open_view("outliers") is view
    assert (engine.list_views(), repr(view)) == ([view], "<outliers(): 3 points>")
    engine_copy, view_copy = pickle.loads(pickle.dumps((engine, view)))
    engine_copy.remove("a")
    assert (view.keys(), view_copy.keys()) == ({"c"}, {"b", "c"})
    view.close()
    assert not hasattr(view, "state")
    with pytest.raises(StateError, match="closed"):
        view.keys()


def test_built_in_views_open_by_name():
    engine = Engine(1)
    assert engine.open_view("linkage", method="ward") is engine.linkage("ward")
    assert engine.open_view("kmeans", 3) is engine.kmeans(3)
    assert engine.open_view("components") is engine.components()


class InsertionOrder(View):
    def create_state(self):
        return None

    def find_difference(self):
        return None

    def get_node_columns(self):
        return {"position": lambda: ViewColumn(int, np.arange(len(self.store)))}

    def get_edge_tables(self):
        indices = list(range(len(self.store)))
        return {"NEXT": lambda: ViewEdges(indices[:-1], indices[1:], {"step": ViewColumn(int, indices[1:])})}


def test_view_supplies_columns_and_edge_tables(tmp_path):
    register_view("insertion_order", InsertionOrder)
    engine = Engine(1)
    engine.insert_many([5, 0, 9], ["a", "b", "c"])
    engine.open_view("insertion_order")
    rows = engine.query("MATCH (p)-[e:NEXT]->(q) WHERE p.position = 1 RETURN q.key AS key, e.step AS step")
    assert rows == [{"key": "c", "step": 2}]
    engine.export(tmp_path / "graph.csv")
    with next(tmp_path.glob("*nodes*")).open() as file:
        assert [row["position"] for row in csv.DictReader(file)] == ["0", "1", "2"]


def test_view_that_raises_in_a_commit_rolls_it_back():
    class SizeLimit(InsertionOrder):
        def apply_commit(self):
            if len(self.store) > 2:
                raise OverflowError

    register_view("size_limit", SizeLimit)
    engine = Engine(1.5)
    components = engine.components()
    engine.open_view("size_limit")
    engine.insert_many([0, 2])
    with pytest.raises(OverflowError):
        engine.insert(1)
    assert (engine.keys(), components.labels().tolist(), len(components.events())) == ([0, 1], [0, 1], 2)
    engine.verify()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: register_view("components", InsertionOrder), "built-in"),
        (lambda: register_view("two words", InsertionOrder), "identifier"),
        (lambda: register_view("name", dict), "subclass"),
        (lambda: Engine().open_view("absent"), "no view is named 'absent'.*register_view"),
        (lambda: register_view("name", InsertionOrder) or Engine().open_view("name", []), "hashable"),
    ],
)
def test_invalid_names_and_classes_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


class WithKeyword(InsertionOrder):
    @staticmethod
    def validate_arguments(*, limit=1):
        return (limit,)

    def create_state(self, limit):
        return limit


class NamedEngine(Engine):
    def __init__(self, name):
        super().__init__()


def test_view_with_keyword_arguments_unpickles_after_its_engine_is_collected():
    register_view("with_keyword", WithKeyword)
    view = pickle.loads(pickle.dumps(NamedEngine("name").open_view("with_keyword", limit=3)))
    assert (view.state, repr(view)) == (3, "<with_keyword(limit=3): 0 points>")
