"""`incluster query`, `export` and `info`. They read a database's last commit, and do not block its writer."""

import argparse

from incluster.cli import checkpoint, output
from incluster.cli.stored_clusterings import get_clustering_name, list_clusterings
from incluster.engine import Engine
from incluster.runtime.formatting import format_count


def execute_query(options: argparse.Namespace) -> None:
    with Engine.open(options.db, read_only=True) as engine:
        rows = engine.query(options.cypher, **dict(options.params))
    if options.json:
        output.print_json_lines(rows)
    elif rows:
        output.print_table(list(rows[0]), ([_format_cell(value) for value in row.values()] for row in rows))
    output.print_diagnostic(format_count(len(rows), "row"))


def _format_cell(value: object) -> object:
    return output.to_json(value) if isinstance(value, list | dict) else value


def execute_export(options: argparse.Namespace) -> None:
    with Engine.open(options.db, read_only=True) as engine:
        engine.export(options.target)


def execute_info(options: argparse.Namespace) -> None:
    with Engine.open(options.db, read_only=True) as engine:
        records = checkpoint.get_recorded_inputs(engine.offset) or ()
        inputs = [{"path": record["path"], "rows": record["rows"]} for record in records]
        clusterings = [
            {"name": get_clustering_name(view), "view": view.format_call(), "clusters": view.count}
            for view in list_clusterings(engine)
        ]
        print(output.to_json({**engine.stats(), "clusterings": clusterings, "inputs": inputs}, indent=2))
