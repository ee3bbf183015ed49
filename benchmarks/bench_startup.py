"""Whole processes, with an empty kernel cache and with a full one. Compilation uses every core."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from time import perf_counter

from benchmarks.harness import Job, Result

ROOT = Path(__file__).parents[1]
FIRST_COMMAND = shlex.split("-m incluster run examples/cities.csv --metric haversine --eps 50 --key city")
FIRST_ANSWER = ["-c", "import incluster as i; e = i.Engine(1.0); g = e.components(); g.label(e.insert([0.1, 0.2]))"]
REFERENCE_SECONDS = {"command": 21, "example": 80}
"""What commit 56440d1 took on the machine for which the budgets were set."""


def read_example(root):
    """Return the README's last example, which opens four views."""
    return ["-c", re.findall(r"```python\n(.*?)```", (root / "README.md").read_text("utf-8"), re.S)[-1]]


def time_process(arguments, root, cache_directory):
    environment = os.environ | {
        "NUMBA_CACHE_DIR": cache_directory,
        "XDG_CACHE_HOME": cache_directory,
        "PYTHONPATH": str(root / "incremental"),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    start = perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=root, env=environment, check=True, capture_output=True)
    return perf_counter() - start


def time_first_run(arguments, root=ROOT):
    with tempfile.TemporaryDirectory() as cache_directory:
        return time_process(arguments, root, cache_directory)


@cache
def measure_budget_scale(name):
    """Return this machine's relative slowness, if `INCLUSTER_REFERENCE` is the path of a checkout of 56440d1."""
    if "INCLUSTER_REFERENCE" not in os.environ:
        return 1
    root = Path(os.environ["INCLUSTER_REFERENCE"])
    seconds = time_first_run(FIRST_COMMAND if name == "command" else read_example(root), root)
    print(f"56440d1 takes {seconds:.1f} s for the README's {name}", file=sys.stderr)
    return seconds / REFERENCE_SECONDS[name]


def measure_first_run(arguments, budget, reference_name, threads):
    return Result(time_first_run(arguments), budget * measure_budget_scale(reference_name))


def measure_compiled_run(threads):
    with tempfile.TemporaryDirectory() as cache_directory:
        seconds = min(time_process(FIRST_ANSWER, ROOT, cache_directory) for _ in range(6))
    return Result(seconds, measure_budget_scale("command"))


def list_jobs():
    for name, arguments, budget, reference_name in (
        ("the README's command", FIRST_COMMAND, 8, "command"),
        ("the README's last example", read_example(ROOT), 25, "example"),
        ("`incluster compile`", ["-m", "incluster", "compile"], 90, "example"),
    ):
        yield Job(f"empty cache, {name}", "budget", 1, partial(measure_first_run, arguments, budget, reference_name))
    yield Job("compiled, import to first answer", "budget", 1, measure_compiled_run)
