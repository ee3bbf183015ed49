"""Export of the ε-graph as GraphML or as tables in CSV or Parquet, and of the points as GeoJSON."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from incluster.errors import InputError
from incluster.export import graph_tables
from incluster.export.columns import Column, Table, fits_int64, iter_scalar_rows
from incluster.export.csv_writer import write_csv
from incluster.export.geojson import write_geojson
from incluster.export.graphml import INVALID_XML_CHARACTER, write_graphml
from incluster.metrics.formulas import HAVERSINE
from incluster.store import queries
from incluster.store.key_text import format_distinct_keys
from incluster.store.keys import Key
from incluster.store.session import Session

_FORBIDDEN_KEY_CHARACTER = re.compile(f"\r|{INVALID_XML_CHARACTER.pattern}")

type _FileWriters = Mapping[Path, Callable[[Path], None]]


def export_graph(session: Session, path: Path) -> None:
    """Write `path`; or `name.nodes.csv` and `name.edges.csv` for `name.csv`, and likewise for Parquet."""
    suffix = path.suffix.lower()
    if suffix not in (".graphml", ".csv", ".parquet", ".geojson"):
        raise InputError(
            f"unknown export format for path {str(path)!r}: its suffix must be .graphml, .csv, .parquet or .geojson"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot export to {str(path)!r}: the directory {str(path.parent)!r} does not exist")
    create_writers = _create_geojson_writers if suffix == ".geojson" else _create_graph_writers
    _write_files_atomically(create_writers(session, path))


def _create_geojson_writers(session: Session, path: Path) -> _FileWriters:
    store = session.store
    if store.metric.kind != HAVERSINE:
        raise InputError(
            f"cannot export to {str(path)!r}: GeoJSON needs latitudes and longitudes, "
            f"so metric must be haversine, not {store.metric.name}"
        )
    points = store.get_site_points(store.list_point_sites()).reshape(-1, 2)
    return {path: partial(write_geojson, _build_node_table(session), points)}


def _create_graph_writers(session: Session, path: Path) -> _FileWriters:
    store, suffix = session.store, path.suffix.lower()
    if not any(view.get_node_columns() for view in graph_tables.list_exported_views(session)):
        queries.require_eps_graph(store, "export() without a tracked clustering")
    write_table = _create_parquet_writer() if suffix == ".parquet" else _write_csv
    source, target, columns = graph_tables.build_near_edges(store)
    nodes = _build_node_table(session)
    edges = {"source": nodes["key"].take_rows(source), "target": nodes["key"].take_rows(target), **columns}
    if suffix == ".graphml":
        return {path: partial(write_graphml, nodes, edges)}
    return {
        path.with_stem(f"{path.stem}.nodes"): partial(write_table, nodes),
        path.with_stem(f"{path.stem}.edges"): partial(write_table, edges),
    }


def _build_node_table(session: Session) -> Table:
    return {"key": _build_key_column(session.store.list_keys()), **graph_tables.build_point_columns(session)}


def _write_files_atomically(writers: _FileWriters) -> None:
    """Write all files to a temporary directory, then rename them. The paths in `writers` share one directory."""
    output_directory = next(iter(writers)).parent
    with TemporaryDirectory(prefix=".export-", dir=output_directory) as temporary_directory:
        for path, write_file in writers.items():
            temporary_path = Path(temporary_directory, path.name)
            write_file(temporary_path)
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary_path)
        for path in writers:
            os.replace(Path(temporary_directory, path.name), path)


def _build_key_column(keys: list[Key]) -> Column:
    """Return an INT64 column if possible, or else distinct strings: an ambiguous `str` key is written as JSON."""
    integer_keys = [key for key in keys if isinstance(key, int)]
    if len(integer_keys) == len(keys) and fits_int64(integer_keys):
        return Column("INT64", keys)
    return Column("STRING", format_distinct_keys(keys, _FORBIDDEN_KEY_CHARACTER))


def _write_csv(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(file, list(table), iter_scalar_rows(table))


def _create_parquet_writer() -> Callable[[Table, Path], None]:
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError as error:
        raise ImportError(f"Parquet needs the extra: pip install 'incluster[parquet]' ({error})") from error

    def write_parquet(table: Table, path: Path) -> None:
        arrays = {name: column.to_arrow(keep_time_zone=True) for name, column in table.items()}
        with path.open("wb") as file:
            parquet.write_table(pa.table(arrays), file)

    return write_parquet
