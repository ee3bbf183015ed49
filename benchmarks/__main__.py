"""Runs the benchmark suites: the `bench_*` modules of this package, each of which defines `list_jobs()`."""

import argparse
import importlib
import pkgutil
import re
import sys

from threadpoolctl import threadpool_limits

import benchmarks
from benchmarks import report, soak
from benchmarks.harness import HEADER


def main():
    module_names = [
        module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name.startswith("bench_")
    ]
    suites = {name.removeprefix("bench_"): importlib.import_module(f"benchmarks.{name}") for name in module_names}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=benchmarks.__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(suites)}, soak (default: all)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the jobs whose name matches")
    parser.add_argument("--threads", type=int, default=1, help="for incluster and the peer (default: 1)")
    parser.add_argument("--wide", action="store_true", help="add more sizes, orders and inputs; this takes hours")
    parser.add_argument("--write", action="store_true", help="put the rows in docs/performance.md and the README")
    options = parser.parse_args()

    for name in options.suite or [*suites, "soak"]:
        if name != "soak":
            run_suite(suites, name, options)
        elif re.search(options.only, name):
            table = soak.run_soak(soak.PUBLISHED_STEP_COUNT)
            if options.write:
                report.write_soak_table(table, report.describe_machine(1))


def run_suite(suites, name, options):
    threads = getattr(suites[name], "THREAD_COUNT", options.threads)
    machine = report.describe_machine(threads)
    print(f"{name}: {machine}\n\n{HEADER}")
    for job in suites[name].list_jobs():
        if re.search(options.only, job.name) and (options.wide or report.is_published(name, job)):
            try:
                with threadpool_limits(threads):
                    row = job.format_row(job.run(threads))
            except ModuleNotFoundError as error:  # Some peers have no wheel for the latest Python.
                print(f"skipped {job.name}: {error}", file=sys.stderr)
                continue
            print(row, flush=True)
            if options.write:
                report.write_results(suites, {(name, job.name, job.peer): row}, machine)


main()
