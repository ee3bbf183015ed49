"""A copy of the graph in Ladybug, which one worker thread updates and queries in the order of submission.

That order makes each query see the commit at which it was submitted, without holding the engine's lock. It also
leaves the calling thread free to handle Ctrl-C, which Ladybug ignores.
"""

import ctypes
import os
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

from incluster.cypher.graph_update import GraphUpdate
from incluster.cypher.ladybug_database import LadybugDatabase
from incluster.cypher.node_log import NodeLog
from incluster.cypher.query_execution import Query, QueryExecutor, QueryResult
from incluster.cypher.schema import Schema


class Replica:
    def __init__(self, nodes: NodeLog, thread_count: int) -> None:
        self._nodes, self._thread_count = nodes, thread_count
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="incluster-cypher")
        self._database: LadybugDatabase | None = None
        self._executor: QueryExecutor | None = None
        self._has_failed = False
        self.is_open = True
        _replicas.add(self)

    @property
    def needs_reload(self) -> bool:
        return self._has_failed or not self.is_open or (self._database is not None and self._database.is_bloated)

    def submit_query(self, update: GraphUpdate, schema: Schema, query: Query) -> Future[QueryResult | None]:
        """Apply `update`, which results in `schema`, then execute `query`. Yield None if an earlier update failed."""
        return self._worker.submit(self._run_query, update, schema, query)

    def close(self, wait: bool) -> None:
        """Free the database after the submitted queries."""
        if self.is_open:
            self.is_open = False
            self._worker.submit(self._close_database)
            self._worker.shutdown(wait)

    def _run_query(self, update: GraphUpdate, schema: Schema, query: Query) -> QueryResult | None:
        if self._has_failed:
            return None
        try:
            database, executor = self._apply_update(update, schema)
        except BaseException:
            self._has_failed = True
            raise
        try:
            query.limits.start_timer()
            result = executor.execute_query(query)
            query.limits.check_timeout()
            return result
        finally:
            self._has_failed = database.has_failed

    def _apply_update(self, update: GraphUpdate, schema: Schema) -> tuple[LadybugDatabase, QueryExecutor]:
        database = self._database = self._database or LadybugDatabase(self._thread_count)
        # The null columns of the last query may now conflict with an attribute, or lack an empty list.
        has_stale_lists = update.added_points and schema.list_attributes.keys() & map(str.lower, database.null_columns)
        if self._executor is None or self._executor.schema is not schema or has_stale_lists:
            database.set_null_columns({}, {})
            self._executor = QueryExecutor(database, schema, self._nodes)
        database.apply_update(update)
        return database, self._executor

    def _close_database(self) -> None:
        database, self._database, self._executor = self._database, None, None
        if database is not None:
            database.close()


_replicas: weakref.WeakSet[Replica] = weakref.WeakSet()


def _leak_replicas_after_fork() -> None:
    """A forked child lacks Ladybug's threads, and would deadlock if it used or freed a database."""
    for replica in _replicas:
        replica.is_open = False
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(replica))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_replicas_after_fork)
