import itertools
import os
import subprocess
import sys
import textwrap

import numba
import pytest

CALLEE = "from incluster.runtime.jit import kernel\n@kernel\ndef get_value() -> int:\n    return {}\n"
CALLER = (
    "from incluster.callee import get_value, kernel\n@kernel\ndef forward_value() -> int:\n    return get_value()\n"
)
PRELUDE = """\
import incluster, os, pathlib, signal, sys
from incluster.runtime.compiler import backend
incluster.__path__.append(os.getcwd())
generated_objects, generate_object = [], backend.generate_object
backend.generate_object = lambda *arguments: generated_objects.append(None) or generate_object(*arguments)
"""


class KernelProject:
    """A directory with two tiny kernels, `incluster.caller.forward_value` and its callee, and a cache of its own."""

    PRINT_VALUE = "import incluster.caller as caller; print(caller.forward_value())"

    def __init__(self, directory):
        self.directory, self.cache_directory = directory, directory / "cache"
        self._script_numbers = itertools.count()
        (directory / "caller.py").write_text(CALLER)
        self.write_callee(1)

    @staticmethod
    def format_callee(expression):
        return CALLEE.format(expression)

    def write_callee(self, expression, header=""):
        (self.directory / "callee.py").write_text(header + self.format_callee(expression))

    def start_script(self, script, **variables):
        path = self.directory / f"script_{next(self._script_numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(script))
        directories = {"NUMBA_CACHE_DIR": str(self.cache_directory), "XDG_CACHE_HOME": str(self.directory / "user")}
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | directories | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, path], env=environment, cwd=self.directory, text=True, **pipes)

    @staticmethod
    def read_output(process):
        stdout, stderr = process.communicate()
        assert (process.returncode, stderr) == (0, "")
        return stdout.split()

    def run_script(self, script, **variables):
        """Return the stdout of `script`, split at whitespace."""
        return self.read_output(self.start_script(script, **variables))

    def call_kernel(self, setup="", **variables):
        """Return the kernel's result in a new process, and whether that process compiled."""
        script = f"{textwrap.dedent(setup)}\n{self.PRINT_VALUE}; print(len(generated_objects))"
        value, object_count = map(int, self.run_script(script, **variables))
        return value, object_count > 0

    def list_entries(self):
        return sorted(path for path in self.cache_directory.rglob("*") if path.is_file())


@pytest.fixture
def project(tmp_path):
    if numba.config.DISABLE_JIT:
        pytest.skip("nothing is compiled")
    return KernelProject(tmp_path)
