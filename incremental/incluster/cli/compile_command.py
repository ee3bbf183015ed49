"""`incluster compile`."""

import argparse

from incluster.cli import output
from incluster.compilation import compile_kernels
from incluster.runtime import kernel_cache


def execute_compile(options: argparse.Namespace) -> None:
    compile_kernels()
    if errors := [*kernel_cache.write_errors.values()]:
        output.print_diagnostic(
            f"the kernels were not cached ({errors[0]}); set NUMBA_CACHE_DIR to a writable directory"
        )
    elif directories := sorted(map(str, kernel_cache.used_directories)):
        output.print_diagnostic(f"all kernels are cached in {' and '.join(directories)}")
