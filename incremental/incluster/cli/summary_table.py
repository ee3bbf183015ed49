"""The table that `run --summary` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from incluster.cli import output
from incluster.cli.readers.schema import Schema
from incluster.views.clustering import Clustering


def print_summaries(
    clustering: Clustering, id_to_label: Mapping[int, int], schema: Schema | None, min_size: int, is_json: bool
) -> None:
    """Print a row for each cluster, largest first. Weight, time and centroid columns appear only if they apply."""
    summaries = sorted(clustering.summarize_clusters(min_size), key=lambda entry: (-entry.size, id_to_label[entry.id]))
    header = ["cluster", "size", "representative"]
    rows: list[list[Any]] = [[id_to_label[entry.id], entry.size, entry.representative] for entry in summaries]
    if (schema and schema.weight is not None) or any(entry.weight != entry.size for entry in summaries):
        header.append("weight")
        for row, entry in zip(rows, summaries, strict=True):
            row.append(entry.weight)
    if any(entry.first_time is not None for entry in summaries):
        header += ["first_time", "last_time"]
        for row, entry in zip(rows, summaries, strict=True):
            row += [entry.first_time, entry.last_time]
    if dimension := max((len(entry.centroid) for entry in summaries if entry.centroid is not None), default=0):
        header += [f"centroid_{name}" for name in _list_coordinate_names(schema, dimension)]
        for row, entry in zip(rows, summaries, strict=True):
            row += [None] * dimension if entry.centroid is None else entry.centroid.tolist()
    output.print_records(header, rows, is_json)


def _list_coordinate_names(schema: Schema | None, dimension: int) -> Sequence[object]:
    """Without a header, or where a column holds vectors, the coordinates are numbered from 1."""
    if schema is None or not schema.has_names or len(schema.coordinates) != dimension:
        return range(1, dimension + 1)
    return [schema.names[index] for index in schema.coordinates]
