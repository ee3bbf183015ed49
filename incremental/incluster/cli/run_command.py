"""`incluster run`: the cluster of each row, a summary of each cluster, or events as rows arrive."""

import argparse
from typing import Any

import numpy as np

from incluster.cli import checkpoint, output
from incluster.cli.arguments import UsageError
from incluster.cli.engine_setup import open_engine
from incluster.cli.event_printer import EventPrinter
from incluster.cli.loading import load_input
from incluster.cli.methods import METHODS
from incluster.cli.plot_writer import PlotWriter
from incluster.cli.readers.schema import Schema
from incluster.cli.selection import Selection, open_selection, select_tracked_clustering, validate_method_options
from incluster.cli.summary_table import print_summaries
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.engine import Engine
from incluster.runtime.arrays import Int64Array
from incluster.runtime.formatting import format_count
from incluster.views.clustering import Clustering
from incluster.views.noise import mask_small_clusters


def execute_run(options: argparse.Namespace) -> None:
    _validate_options(options)
    plot_writer, min_size = PlotWriter(options.plot), options.min_size
    with open_engine(options) as engine, select_tracked_clustering(engine, options) as tracked:
        withheld_keys: list[Any] = []
        if tracked and options.events:
            schema = _stream_events(engine, tracked, options)
        else:
            schema = load_input(engine, options, withheld_keys=None if _needs_keys(options) else withheld_keys)
        view, cut_arguments = selection = Selection(tracked, {}) if tracked else open_selection(engine, options)
        labels = view_labels = mask_small_clusters(view.labels(**cut_arguments), min_size)
        if not tracked and options.method != "heads":  # Other labels may depend on the division into commits.
            labels = _relabel_by_first_appearance(labels)
        plot_writer.save_panels(
            lambda plot, ax: plot.clusters(
                view, **cut_arguments, min_size=min_size, names=_map_ids_to_labels(view_labels, labels), ax=ax
            )
        )
        if options.summary:
            _print_summary(selection.track_clusters(), labels, checkpoint.get_stored_schema(engine) or schema, options)
        elif not options.events:
            output.print_labels(withheld_keys or engine.keys(), labels.tolist(), options.json)
        output.print_diagnostic(_format_counts(labels))


def _validate_options(options: argparse.Namespace) -> None:
    validate_method_options(options)
    if options.events and options.file is None:
        raise UsageError("--events needs a FILE, or - for standard input")
    if options.events and options.summary:
        raise UsageError("--summary cannot be combined with --events; with --db, a second command can print it")
    if options.exit_size and not options.events:
        raise UsageError("--exit-size needs --events")
    if options.exit_size and options.exit_size > options.min_size:
        raise UsageError(f"--exit-size {options.exit_size} needs a --min-size of at least {options.exit_size}")


def _needs_keys(options: argparse.Namespace) -> bool:
    """A cut by k may separate duplicate points in key order, and summaries and plots show keys."""
    return options.k is not None or options.height is not None or options.summary or options.plot is not None


def _stream_events(engine: Engine, clustering: Clustering, options: argparse.Namespace) -> Schema | None:
    printer = EventPrinter(engine, clustering, options)
    try:
        printer.replay_unprinted_events()
        is_online = options.method is None or METHODS[options.method].is_online
        return load_input(engine, options, printer, is_online=is_online)
    finally:
        printer.store_position()


def _relabel_by_first_appearance(labels: Int64Array) -> Int64Array:
    first_indices = np.full(labels.max(initial=0) + 2, len(labels))
    np.minimum.at(first_indices, labels, np.arange(len(labels)))
    return np.append(first_indices[:NOISE].argsort().argsort(), NOISE)[labels]


def _print_summary(
    clustering: Clustering, labels: Int64Array, schema: Schema | None, options: argparse.Namespace
) -> None:
    """Name each cluster by its entry in `labels`, which the same command prints without `--summary`."""
    print_summaries(clustering, _map_ids_to_labels(clustering.labels(), labels), schema, options.min_size, options.json)


def _map_ids_to_labels(ids: Int64Array, labels: Int64Array) -> dict[int, int]:
    """Both arrays have an entry for each point. An id gets the label of its first point."""
    unique_ids, first_indices = np.unique(ids, return_index=True)
    return dict(zip(unique_ids.tolist(), labels[first_indices].tolist(), strict=True))


def _format_counts(labels: Int64Array) -> str:
    sizes = np.unique(labels[labels != NOISE], return_counts=True)[1]
    point_count = int(sizes.sum())
    text = f"{format_count(point_count, 'point')} in {format_count(len(sizes), 'cluster')}"
    if point_count < len(labels):
        text += f", and {format_count(len(labels) - point_count, 'noise point')}"
    return f"{text}; the largest has {sizes.max(initial=0):,}"
