"""Read-only Cypher queries on a replica of the graph, which each query first brings up to date."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from incluster.cypher.hop_limit import HopLimitChecker
from incluster.cypher.query_execution import Query, QueryResult
from incluster.cypher.query_limits import QueryLimits
from incluster.cypher.read_set import ReadSet
from incluster.cypher.replica import Replica
from incluster.cypher.statement import parse_statement
from incluster.cypher.update_planner import UpdatePlanner
from incluster.errors import InputError
from incluster.runtime.workers import get_cpu_count
from incluster.store.session import Session

_logger = logging.getLogger("incluster")

_POLL_INTERVAL_SECONDS = 0.05


class _Replication(NamedTuple):
    planner: UpdatePlanner
    replica: Replica
    hop_limit_checker: HopLimitChecker


class CypherQueryRunner:
    """Runs the queries of one engine. It holds the engine's lock only while it plans the replica's update."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._replication: _Replication | None = None
        self._is_consistent = False  # Whether the replica has received all that its planner has planned.
        self._logged_properties: set[str] = set()
        self.load_count = 0

    def run_query(self, cypher: str, params: Mapping[str, Any]) -> list[dict[str, Any]]:
        statement = parse_statement(cypher)
        if missing_names := sorted(statement.parameter_names - params.keys()):  # Ladybug would bind null.
            raise InputError(f"the query has the parameter ${missing_names[0]}, but no value was given for it")
        parameters = {name: params[name] for name in statement.parameter_names}
        query = Query(statement, parameters, QueryLimits(params, statement.parameter_names))
        try:
            while (result := _wait_for_result(self._submit_query(query), query.limits)) is None:
                pass  # The update of another thread's query failed, so this one reloads the replica.
        except BaseException:
            query.limits.cancel_query()
            raise
        self._log_unknown_properties(result)
        return result.rows

    def close(self, wait: bool = True) -> None:
        """Free the replica. The caller holds the lock."""
        self._is_consistent = False
        if self._replication is not None:
            self._replication.planner.backlog.detach_from_session()
            self._replication.replica.close(wait)
            self._replication = None

    def _submit_query(self, query: Query) -> Future[QueryResult | None]:
        with self._session.lock:
            self._session.require_committed("query the engine")
            planner, replica, hop_limit_checker = self._apply_backlog(query.statement.read_set)
            future = replica.submit_query(planner.pop_update(query.statement.read_set), planner.schema, query)
            self._is_consistent = True
            hop_limit_checker.check_statement(query.statement)
            return future

    def _apply_backlog(self, read_set: ReadSet) -> _Replication:
        is_consistent, self._is_consistent = self._is_consistent, False
        old = self._replication
        if old and is_consistent and not old.replica.needs_reload and old.planner.apply_backlog(read_set):
            return old
        used_coordinates = old.planner.used_coordinates if old else set()
        del old
        self.close(wait=False)
        planner = UpdatePlanner(self._session, read_set, used_coordinates)
        replica = Replica(planner.nodes, self._session.store.workers.thread_count or get_cpu_count())
        self._replication = _Replication(planner, replica, HopLimitChecker(self._session))
        self.load_count += 1
        return self._replication

    def _log_unknown_properties(self, result: QueryResult) -> None:
        """Warn once for each property name that no live point has, since it may be misspelled."""
        for name in result.null_properties:
            if name.lower() not in {*map(str.lower, result.property_names), *self._logged_properties}:
                self._logged_properties.add(name.lower())
                message = "no live point has the property %r, so it is null. The live points have: %s"
                _logger.warning(message, name, ", ".join(result.property_names))


def _wait_for_result(future: Future[QueryResult | None], limits: QueryLimits) -> QueryResult | None:
    """Ladybug imports Polars if it can, and then Ctrl-C does not end a wait without a timeout."""
    while True:
        try:
            return future.result(_POLL_INTERVAL_SECONDS)
        except TimeoutError:
            limits.check_timeout()
