"""The commands, their options and their help."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

from incluster import __version__
from incluster.cli.argument_types import (
    TIME_UNITS,
    parse_duration,
    parse_encoding,
    parse_json,
    parse_json_binding,
    parse_optional,
    parse_positive_integer,
    parse_text_binding,
    parse_time_format,
)
from incluster.cli.methods import HIERARCHICAL_METHODS, METHODS
from incluster.errors import InputError

CONFIGURABLE_SETTINGS = ("eps", "window", "max_age", "max_clock_skew", "max_edges")

_EXAMPLES = {
    "run": """\
incluster run cities.csv --metric haversine --eps 50 --key city
incluster run points.csv --k 8 --method ward --plot clusters.png
incluster run points.csv --height 0.5 --method average --min-size 5 --summary
incluster run points.csv --eps 0.3 --method dbscan --min-samples 10
incluster run embeddings.npy --metric cosine --method hdbscan --min-cluster-size 15
tail -n +1 -f log.csv | incluster run - --eps 2 --time at --max-age 1h --events
incluster run log.csv --eps 2 --db log.db     # a later run ingests only the new rows""",
    "dendrogram": "incluster dendrogram points.csv --method average --k 5 --plot tree.png",
    "heads": "incluster heads cities.csv --metric haversine --key city --k 10",
    "barcode": "incluster barcode points.csv --eps 2 --top 5 --plot bars.png",
    "topics": "incluster topics abstracts.txt --k 20",
    "query": "incluster query log.db 'MATCH (p:Point) WHERE p.kind = $kind RETURN p.key' --param kind=fire",
    "export": "incluster export log.db graph.graphml",
    "compile": "incluster compile",
    "info": "incluster info log.db",
    "configure": "incluster configure log.db --eps 2.5 --window none\nincluster configure log.db --untrack average_k8",
}
_EPILOG = """\
`incluster COMMAND --help` lists a command's options. The exit status is 0 for success,
1 for bad input or a failure, 2 for bad usage, 130 after Ctrl-C and 141 for a closed pipe."""


class UsageError(InputError):
    """The options are incomplete or incompatible."""


def build_parser() -> argparse.ArgumentParser:
    epilog = f"{_format_examples('run')}\n\n{_EPILOG}"
    parser = _Parser("incluster", description="Exact streaming clustering.", epilog=epilog)
    parser.add_argument("--version", action="version", version=f"incluster {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", parser_class=_Parser)
    for name, module_name, add_arguments, summary in (
        ("run", "run_command", _add_run_arguments, "print the cluster of each row, or events as rows arrive"),
        ("dendrogram", "view_commands", _add_dendrogram_arguments, "print the merges of a hierarchy"),
        ("heads", "view_commands", _add_heads_arguments, "print k points that are far apart and cover the rest"),
        ("barcode", "view_commands", _add_barcode_arguments, "print the bars of persistent homology"),
        (
            "topics",
            "topics_command",
            _add_topics_arguments,
            "print the topics of a file that has one document per line",
        ),
        ("query", "database_commands", _add_query_arguments, "run a Cypher query on a database"),
        ("export", "database_commands", _add_export_arguments, "write a database's graph for other programs"),
        ("compile", "compile_command", lambda _: None, "compile every kernel now, so that no later run waits for it"),
        ("info", "database_commands", _add_database_argument, "print a database's counts and settings as JSON"),
        ("configure", "configure_command", _add_configure_arguments, "change a database's settings or clusterings"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, epilog=_format_examples(name))
        command.set_defaults(command=partial(_import_and_execute, f"incluster.cli.{module_name}:execute_{name}"))
        add_arguments(command)
    return parser


def _import_and_execute(qualified_name: str, options: argparse.Namespace) -> None:
    from incluster.runtime.preloading import compile_on_demand

    with nullcontext() if getattr(options, "events", False) else compile_on_demand():  # A stream must not stall.
        resolve_name(qualified_name)(options)


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **kwargs: Any) -> None:
        super().__init__(prog, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)


def _format_examples(command_name: str) -> str:
    return "\n  ".join(["examples:", *_EXAMPLES[command_name].splitlines()])


def _add_run_arguments(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [FILE] (--eps E | --k K | --height H | --method hdbscan) [options]"
    group = command.add_argument_group("clusters")
    cut_group = group.add_mutually_exclusive_group()
    cut_group.add_argument("--eps", type=float, metavar="E", help="the threshold of single, complete or dbscan")
    _add_cut_arguments(cut_group)
    _add_method_argument(group, list(METHODS), default=None)  # A database may set it.
    _add_count_argument(group, "--min-size", "smaller clusters are noise (-1), and have no events", default=1)
    _add_density_arguments(command.add_argument_group("density"))
    group = command.add_argument_group("output")
    group.add_argument("--summary", action="store_true", help="print one row for each cluster, largest first")
    group.add_argument("--json", action="store_true", help="print JSON Lines instead of CSV")
    group.add_argument("--events", action="store_true", help="print births, deaths, merges and splits as JSON Lines")
    _add_count_argument(group, "--exit-size", "with --events, a cluster dies below this size; default: --min-size")
    _add_plot_argument(group, "the points, colored by cluster")
    _add_input_arguments(command)


def _add_density_arguments(group: argparse._ArgumentGroup) -> None:
    min_samples_help = "the neighbors of a core point, itself included; default: 5, or for hdbscan --min-cluster-size"
    _add_count_argument(group, "--min-samples", min_samples_help)
    _add_count_argument(group, "--min-cluster-size", "for hdbscan, the least size of a cluster; default: 5")
    add = group.add_argument
    add(
        "--cluster-selection-method",
        choices=("eom", "leaf"),
        help="the most stable clusters (default), or the smallest",
    )
    add("--cluster-selection-epsilon", type=float, metavar="E", help="split no cluster below this distance; default: 0")
    add("--allow-single-cluster", action="store_true", default=None, help="hdbscan may select the root")


def _add_dendrogram_arguments(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [FILE] [--method M] [options]"
    group = command.add_argument_group("hierarchy")
    _add_method_argument(group, HIERARCHICAL_METHODS)
    group.add_argument("--newick", action="store_true", help="print the tree in the Newick format, not as a table")
    _add_plot_argument(group, "the dendrogram, with a line at --k or --height")
    _add_cut_arguments(group.add_mutually_exclusive_group())
    _add_input_arguments(command)


def _add_heads_arguments(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [FILE] --k K [options]"
    group = command.add_argument_group("heads")
    group.add_argument("--k", "-k", type=parse_positive_integer, required=True, help="the number of heads")
    _add_plot_argument(group, "the heads, in balls that cover all points")
    _add_input_arguments(command)


def _add_barcode_arguments(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [FILE] --eps E [options]"
    group = command.add_argument_group("homology")
    group.add_argument("--eps", type=float, metavar="E", help="where the filtration stops; inf for a small input")
    group.add_argument("--max-dim", type=int, default=1, metavar="D", help="1 finds loops, 2 also voids; default: 1")
    group.add_argument("--complex", choices=("rips", "cech"), default="rips", help="default: rips")
    _add_count_argument(group, "--top", "only the N longest bars of each dimension")
    _add_plot_argument(group, "the barcode, the diagram and the longest loop")
    _add_input_arguments(command)


def _add_topics_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help="plain text; - for standard input")
    add("--k", "-k", type=parse_positive_integer, default=10, help="the number of topics; default: 10")
    _add_count_argument(command, "--top", "the number of words to print for each; default: 10", default=10)
    add("--documents", action="store_true", help="print each line's dominant topic instead")
    add("--stop-words", metavar="FILE", help="the words to exclude; default: common English ones")
    _add_count_argument(command, "--min-documents", "exclude words in fewer lines; default: 2", default=2)
    add("--threshold", choices=("rank", "test"), default="rank", help="how words are thresholded; default: rank")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--encoding", type=parse_encoding, default="utf-8-sig", help="default: UTF-8")


def _add_count_argument(group: argparse._ActionsContainer, option: str, help: str, default: int | None = None) -> None:
    group.add_argument(option, type=parse_positive_integer, default=default, metavar="N", help=help)


def _add_cut_arguments(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--k", "-k", type=parse_positive_integer, help="exactly K clusters")
    group.add_argument("--height", type=float, metavar="H", help="the subtrees that are no higher than this")


def _add_method_argument(
    group: argparse._ArgumentGroup, methods: Sequence[str], default: str | None = "single"
) -> None:
    help = f"{', '.join(methods)}; default: single"
    group.add_argument("--method", "--linkage", choices=methods, default=default, metavar="M", help=help)


def _add_plot_argument(group: argparse._ArgumentGroup, subject: str) -> None:
    group.add_argument("--plot", metavar="IMAGE", help=f"also draw {subject}, as .png, .svg or .pdf")


def _add_input_arguments(command: argparse.ArgumentParser) -> None:
    """Add the options of every command that reads points."""
    file_help = (
        "CSV, TSV, JSON Lines, .npy or .parquet, also as .gz, .bz2, .xz, .zst or .zip; - for standard input; "
        "omit it to use the points in --db"
    )
    command.add_argument("file", nargs="?", metavar="FILE", help=file_help)
    command.set_defaults(eps=None, events=False)

    add = command.add_argument_group("reading").add_argument
    add("--columns", metavar="A,B", help="the coordinates: names, or numbers from 1; default: all that hold numbers")
    add("--key", metavar="COLUMN", help="the column that names each row; default: count from 0")
    add("--time", metavar="COLUMN", help="the column of times: seconds, or ISO 8601 dates")
    time_format_help = f"{', '.join(TIME_UNITS)}, or as in %%d/%%m/%%Y %%H:%%M"
    add("--time-format", type=parse_time_format, metavar="F", help=time_format_help)
    add("--weight", metavar="COLUMN", help="the column of positive weights, such as counts; default: 1 for each row")
    add("--missing", choices=("error", "skip"), help="what to do with a row that lacks a value; default: error")
    add("--header", action=argparse.BooleanOptionalAction, help="whether there is a header row")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--totals", choices=("skip", "keep"), help='what to do with a row that starts with "Total" or the like')
    add("--encoding", type=parse_encoding, default="utf-8-sig", help="default: UTF-8")

    add = command.add_argument_group("engine").add_argument
    metric_help = (
        "a SciPy name, haversine (degrees in, km out), bit_hamming (unsigned integers) or precomputed (FILE is a "
        "matrix); default: euclidean"
    )
    add("--metric", metavar="M", help=metric_help)
    add("--metric-params", type=parse_json, metavar="JSON", help="such as '{\"p\": 3}'")
    add("--window", type=parse_positive_integer, metavar="N", help="keep only the last N rows")
    add(
        "--max-age",
        type=parse_duration,
        metavar="D",
        help="keep only the rows this near the latest --time, such as 48h",
    )
    add("--max-clock-skew", type=parse_duration, metavar="D", help="reject a --time this far ahead; default: 15h")
    add("--upsert", action="store_true", help="a row replaces the earlier one with its --key")
    add("--batch", type=parse_positive_integer, metavar="N", help="commit N rows at a time; default with --events: 1")
    add("--seed", type=int, metavar="N", help="the seed for breaking ties; default: 0")
    add(
        "--max-edges",
        type=int,
        metavar="N",
        help="drop the edges while there are more than N; default: 50 million",
    )
    add("--threads", type=parse_positive_integer, metavar="N", help="default: one for each core")

    add = command.add_argument_group("database").add_argument
    add("--db", metavar="PATH", help="keep the points, settings and cluster ids in this file, and resume from it")
    add("--append", action="store_true", help="add every row of FILE, even those that were already ingested")
    add("--durability", choices=("process", "power"), default="process", help="which failure a commit must survive")


def _add_database_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("db", metavar="PATH", help="a file created with --db; it is only read")


def _add_configure_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("db", metavar="PATH", help="a file created with --db, which no other writer has open")
    untrack_help = "delete this clustering and its ids; `incluster info` lists the names"
    command.add_argument("--untrack", action="append", default=[], metavar="NAME", help=untrack_help)
    command.add_argument("--evict", action="store_true", help="allow a smaller --window or --max-age to delete points")
    add = command.add_argument_group("settings, as for run", argument_default=argparse.SUPPRESS).add_argument
    add("--eps", type=parse_optional(float), metavar="E", help="none removes the graph")
    add("--window", type=parse_optional(parse_positive_integer), metavar="N", help="none removes the limit")
    add("--max-age", type=parse_optional(parse_duration), metavar="D", help="none removes the limit")
    add("--max-clock-skew", type=parse_duration, metavar="D")
    add("--max-edges", type=int, metavar="N")


def _add_query_arguments(command: argparse.ArgumentParser) -> None:
    _add_database_argument(command)
    add = command.add_argument
    add("cypher", metavar="CYPHER", help="nodes are :Point, and each pair within eps is one :NEAR")
    binding_options: dict[str, Any] = {"dest": "params", "action": "append", "default": [], "metavar": "NAME=VALUE"}
    add("--param", type=parse_json_binding, help="the value of $NAME: JSON, or else text", **binding_options)
    add("--text", type=parse_text_binding, help="the same, but text even if it looks like a number", **binding_options)
    add("--json", action="store_true", help="print JSON Lines instead of CSV")


def _add_export_arguments(command: argparse.ArgumentParser) -> None:
    _add_database_argument(command)
    command.add_argument("target", metavar="OUTPUT", help="its suffix chooses: .graphml, .csv, .parquet or .geojson")
