"""Compilation of all kernels ahead of their use."""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

from tqdm import tqdm

from incluster.runtime.jit import Kernel, load_kernels
from incluster.runtime.reachability import find_entry_kernels
from incluster.runtime.terminal import is_stderr_terminal
from incluster.runtime.validation import validate_integer

_PACKAGE_DIRECTORY = Path(__file__).parent


def compile_kernels(*, processes: int | None = None) -> None:
    """Compile every kernel that the cache lacks, and load them all. No later call compiles.

    Other processes use the result too, if a cache directory is writable. On a terminal, a progress bar is shown.

    Args:
        processes: The maximum number of compiler processes. By default, one for each core.

    Raises:
        InputError: If `processes` is not a positive integer.
    """
    process_count = None if processes is None else validate_integer("processes", processes)
    with ExitStack() as stack:
        get_bar = cache(lambda: stack.enter_context(_create_progress_bar()))  # A full cache needs no bar.

        def show_progress(fraction: float) -> None:
            get_bar().update(max(fraction - get_bar().n, 0))

        load_kernels(list_entry_kernels(), process_count, show_progress)


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    """By default tqdm leaves a monitor thread running, and its lock starts the resource tracker process."""

    monitor_interval = 0


def _create_progress_bar() -> _ProgressBar:
    _ProgressBar.set_lock(threading.RLock())
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    return _ProgressBar(desc="compiling", total=1, bar_format=bar_format, disable=not is_stderr_terminal())


def list_entry_kernels() -> list[Kernel]:
    """Return every kernel that the package's Python code can call.

    A module is imported only if it defines or names a kernel. The rest would import Matplotlib, Dask and the like.
    """
    sources = {_get_module_name(path): path.read_text("utf-8") for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"))}
    defining_modules = [name for name, source in sources.items() if "\n@kernel" in source]
    kernels = {value for value in _iterate_module_values(defining_modules) if isinstance(value, Kernel)}
    kernel_names = {name for k in kernels for name in (k.__name__, ".".join(k.name.split(".")[-2:]))}
    calling_modules = [name for name, source in sources.items() if kernel_names & _find_external_names(source)]
    values = _iterate_module_values([*defining_modules, *calling_modules])
    return find_entry_kernels(value for value in values if not isinstance(value, Kernel))


def _find_external_names(source: str) -> set[str]:
    """Return the names that `source` imports, and each `name.attribute` in it."""
    import_lists = " ".join(re.findall(r"import (\([^)]*\)|.*)", source))
    return {*re.findall(r"\w+", import_lists), *re.findall(r"\b(?=(\w+\.\w+))", source)}


def _get_module_name(path: Path) -> str:
    return ".".join(path.relative_to(_PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")


def _iterate_module_values(module_names: Iterable[str]) -> Iterator[object]:
    for name in module_names:
        try:
            yield from list(vars(import_module(name)).values())
        except ModuleNotFoundError as error:  # Without its extra, nothing can call the module.
            if str(error.name).startswith("incluster"):
                raise
