"""Persistence of an engine in one SQLite file, with one SQLite transaction for each commit.

`journal` converts a commit to row changes in `point_table` and `cluster_id_table`. `database` stores checksummed rows,
and `database_file` manages the connection, the file locks and the write-ahead log.
"""
