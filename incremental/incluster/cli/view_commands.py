"""`incluster dendrogram`, `heads` and `barcode`: the commands whose result is not a label for each row."""

import argparse

from incluster.cli import engine_setup, loading, output
from incluster.cli.arguments import UsageError
from incluster.cli.methods import LINKAGE_METHODS
from incluster.cli.plot_writer import PlotWriter
from incluster.engine import Engine
from incluster.store.keys import Key
from incluster.views.hierarchy import Hierarchy
from incluster.views.persistence import Persistence


def open_hierarchy(engine: Engine, method: str) -> Hierarchy:
    """`method` is a linkage method, or else the registered name of a view."""
    hierarchy: Hierarchy = engine.linkage(method) if method in LINKAGE_METHODS else engine.open_view(method)
    return hierarchy


def execute_dendrogram(options: argparse.Namespace) -> None:
    """Print SciPy's linkage matrix, with the key of each child that is a leaf; or the tree as Newick."""
    if options.plot is None and (options.k, options.height) != (None, None):
        raise UsageError("--k and --height only mark the --plot; `incluster run` prints the clusters of a cut")
    plot_writer = PlotWriter(options.plot)
    with engine_setup.open_engine(options) as engine:
        loading.load_input(engine, options)
        view = open_hierarchy(engine, options.method)
        plot_writer.save_panels(lambda plot, ax: plot.dendrogram(view, k=options.k, height=options.height, ax=ax))
        if options.newick:
            print(view.to_newick())
        else:
            _print_merges(view, engine.keys())


def _print_merges(view: Hierarchy, keys: list[Key]) -> None:
    z = view.matrix()
    left, right, sizes = z[:, [0, 1, 3]].astype(int).T.tolist()
    get_node_key = [*keys, *[None] * len(z)].__getitem__
    rows = zip(left, right, z[:, 2].tolist(), sizes, map(get_node_key, left), map(get_node_key, right), strict=True)
    output.print_table(("left", "right", "height", "size", "left_key", "right_key"), rows)


def execute_heads(options: argparse.Namespace) -> None:
    """Print each head with the covering radius of the heads up to and including it."""
    plot_writer, k = PlotWriter(options.plot), options.k
    with engine_setup.open_engine(options) as engine:
        loading.load_input(engine, options)
        view = engine.farthest_first(max_k=k)
        rows = zip(range(k), view.heads(k), [*view.radii()[1:k].tolist(), view.radius(k)], strict=True)
        plot_writer.save_panels(lambda plot, ax: plot.heads(view, k, ax=ax))
        output.print_table(("head", "key", "radius"), rows)


def execute_barcode(options: argparse.Namespace) -> None:
    max_dim, complex_name = Persistence.validate_arguments(options.max_dim, options.complex)
    plot_writer = PlotWriter(options.plot)
    with engine_setup.open_engine(options) as engine:
        engine_setup.require_eps(engine, options, "give --eps, the scale at which the filtration stops")
        loading.load_input(engine, options)
        view = engine.persistence(max_dim, complex_name)
        top_argument = {"top": options.top} if options.top else {}
        plot_writer.save_panels(
            lambda plot, ax: plot.barcode(view, **top_argument, ax=ax),
            lambda plot, ax: plot.diagram(view, ax=ax),
            *[lambda plot, ax: plot.loop(view, ax=ax)] * (max_dim > 0),
        )
        rows = [(dim, *bar) for dim in range(max_dim + 1) for bar in view.diagram(dim)[: options.top].tolist()]
        output.print_table(("dim", "birth", "death"), rows)
