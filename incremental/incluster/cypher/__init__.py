"""Read-only Cypher queries, executed by Ladybug on an in-memory replica of the graph.

`query_runner` is the entry point. Under the engine's lock, `update_planner` turns the `backlog` of commits into an
update. Without the lock, `replica` applies that update and executes the query, on a worker thread.
"""
