"""The `incluster` command. Subcommands are imported on demand, so that `--help` imports neither NumPy nor Numba."""

import gc
import os
import sys
from collections.abc import Sequence

from incluster.cli import arguments, output
from incluster.errors import InputError, StateError

_EXIT_FAILURE, _EXIT_USAGE, _EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 1, 2, 130, 141
_EXTRA_BY_PACKAGE = {"matplotlib": "plot", "pyarrow": "parquet", "sklearn": "sklearn"}


def run_console() -> int:
    """Run `main` as the process entry point, with little cyclic garbage collection: most objects live until exit."""
    gc.set_threshold(1_000_000)
    exit_status = main()
    gc.freeze()  # This skips the collection at interpreter exit.
    return exit_status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = arguments.build_parser().parse_args(argv)
        output.set_stdout_utf8()
        with output.redirect_log_to_diagnostics():
            options.command(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The interpreter flushes again at exit.
        return _EXIT_BROKEN_PIPE
    except (InputError, StateError, OSError, ImportError, MemoryError, UnicodeError) as error:
        output.print_diagnostic(_format_error(error))
        return _EXIT_USAGE if isinstance(error, arguments.UsageError) else _EXIT_FAILURE
    return 0


def _format_error(error: Exception) -> str:
    if isinstance(error, ImportError) and (extra := _EXTRA_BY_PACKAGE.get(str(error.name).partition(".")[0])):
        return f"this needs the {extra} extra: pip install 'incluster[{extra}]'"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, UnicodeError):
        return f"the input is in another encoding ({error}); name it with --encoding, such as cp1252 or utf-16"
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, InputError) and error.parameter == "max_edges":
        return output.replace_parameter_with_option(str(error), error.parameter)
    return " ".join(filter(None, map(str.strip, str(error).splitlines())))
