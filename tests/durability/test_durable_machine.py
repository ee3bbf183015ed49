"""The state machine on a durable engine, which is reopened where an in-memory one is copied."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import rule

from incluster import Engine
from incluster.testing import state_machine
from tests.durability.support import VIEW_FACTORIES


class DurableMachine(state_machine(views=list(VIEW_FACTORIES.values()))):
    def __init__(self):
        super().__init__()
        self.directory, self.engine = TemporaryDirectory(), None
        self.path = Path(self.directory.name, "engine.db")

    def create_engine(self, options):
        return Engine.open(self.path, **options)

    @rule(data=st.data(), name=st.sampled_from(["insert", "redeliver", "update_settings"]))
    def replace_engine_with_copy(self, data, name):
        self.apply_writes(data, [name])
        settings = self.engine.stats()["settings"]
        self.engine.close()
        self.engine = Engine.open(self.path)
        assert self.engine.stats()["settings"] == settings
        self.views = [open_view(self.engine) for open_view in self.view_factories]
        for index, checker in self.id_checkers.items():
            checker.attach_view(self.views[index])
        self._check_contents()
        self.engine.verify()

    def teardown(self):
        if self.engine is not None:
            self.engine.close()
        self.directory.cleanup()


class FewEdgesMachine(DurableMachine):
    view_factories = Engine.components, lambda engine: engine.components("complete")
    options: ClassVar = {"eps": 2.1, "max_edges": 6}


TestDurable = DurableMachine.TestCase
TestFewEdges = FewEdgesMachine.TestCase
