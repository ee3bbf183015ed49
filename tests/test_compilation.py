import ast
import contextlib
import inspect
import io
import pickle
import subprocess
import sys
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.sparse

import incluster
from incluster import cli, compilation
from incluster.runtime import kernel_cache, kernel_loader, preloading
from incluster.runtime.jit import Kernel
from incluster.views.registry import get_view_class, list_view_names

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")

PACKAGE_DIRECTORY = Path(incluster.__file__).parent


def is_kernel(node):
    return isinstance(node, ast.FunctionDef) and any(ast.unparse(d).startswith("kernel") for d in node.decorator_list)


def iterate_python_expressions(node):
    """Yield the names and attributes that are loaded outside kernels."""
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield node
    if not is_kernel(node):
        for child in ast.iter_child_nodes(node):
            yield from iterate_python_expressions(child)


def resolve_expression(node, namespace):
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    parent = resolve_expression(node.value, namespace) if isinstance(node, ast.Attribute) else None
    return vars(parent).get(node.attr) if inspect.ismodule(parent) else None


def test_entry_kernels_cover_every_kernel_in_the_source():
    """The syntax trees are an oracle that shares nothing with the bytecode analysis."""
    defined, referenced = set(), set()
    for path in set(PACKAGE_DIRECTORY.rglob("*.py")) - {PACKAGE_DIRECTORY / "__main__.py"}:
        parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        namespace = vars(import_module(".".join(parts).removesuffix(".__init__")))
        tree = ast.parse(path.read_text("utf-8"))
        defined |= {namespace[node.name] for node in ast.walk(tree) if is_kernel(node)}
        values = (resolve_expression(node, namespace) for node in iterate_python_expressions(tree))
        referenced |= {value for value in values if isinstance(value, Kernel)}
    entries = set(compilation.list_entry_kernels())
    assert len(referenced) > 200
    assert {kernel.name for kernel in referenced - entries} == set()
    compiled = {callee for entry in entries for callee in entry.call_closure}
    assert {kernel.name for kernel in defined - compiled} == set()


def test_compile_command_loads_every_entry_kernel(capsys):
    assert cli.main(["compile"]) == 0
    assert all(kernel.is_loaded for kernel in compilation.list_entry_kernels())
    stdout, stderr = capsys.readouterr()
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert "all kernels are cached in" in stderr


def test_compile_command_reports_a_failed_cache_write(monkeypatch, capsys):
    monkeypatch.setattr(compilation, "list_entry_kernels", list)
    monkeypatch.setattr(kernel_cache, "write_errors", {"entry": PermissionError(13, "Permission denied", "/cache")})
    assert cli.main(["compile"]) == 0
    assert "not cached ([Errno 13] Permission denied: '/cache'); set NUMBA_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_shown_only_on_a_terminal(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(compilation, "list_entry_kernels", list)
    monkeypatch.setattr(compilation, "load_kernels", lambda _, __, report: [report(0.5), report(0.4), report(1)])
    incluster.compile_kernels()
    assert ("compiling: 100%" in stderr.getvalue()) if is_terminal else (stderr.getvalue() == "")


def test_listing_and_progress_bar_import_no_unrelated_extra_and_start_nothing():
    script = """if True:
        import os, sys, threading, incluster.compilation as compilation
        compilation._create_progress_bar().close()
        compilation.list_entry_kernels()
        assert threading.active_count() == 1
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print(*sys.modules)
    """
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "incluster.topics" in modules
    assert {"matplotlib", "dask", "hypothesis", "ladybug"} & {*modules} == set()


def test_invalid_process_count_is_rejected():
    with pytest.raises(incluster.InputError, match="processes must be an integer of at least 1, not 0"):
        incluster.compile_kernels(processes=0)


@pytest.fixture(scope="module")
def entry_kernels():
    return compilation.list_entry_kernels()


@pytest.fixture
def loaded_kernels(entry_kernels, monkeypatch):
    """Unload all kernels, as in a new process, and return a list that receives those that are loaded again."""
    loaded, load_entries = [], kernel_loader.load_entries
    monkeypatch.setattr(preloading, "_preloaded_keys", set())
    monkeypatch.setattr(kernel_loader, "load_entries", lambda ks, *rest: loaded.extend(ks) or load_entries(ks, *rest))
    for kernel in entry_kernels:
        monkeypatch.setattr(kernel, "is_loaded", False)
        monkeypatch.setattr(kernel, "_entry", kernel._load_and_call)
    return loaded


VIEW_CALLS = {(name, *arguments) for name in list_view_names() for arguments in get_view_class(name).test_arguments}
VIEW_CALLS |= {("linkage", "ward"), ("linkage", "centroid"), ("kmeans", 3)}


def call_all_reads(view, key, point):
    """Call each public method with those of some typical arguments that it accepts."""
    candidates = {"key": key, "a": key, "b": key - 1, "x": point, "k": 3, "n": 2, "dim": 1, "dimension": 1}
    call_count = 0
    for name, method in inspect.getmembers(view, inspect.ismethod):
        if hasattr(method, "__wrapped__") and not name.startswith("_"):  # It has `synchronize_read`.
            parameters = inspect.signature(method, annotation_format=Format.STRING).parameters
            with contextlib.suppress(TypeError, incluster.InputError, incluster.StateError):
                method(**{parameter: candidates[parameter] for parameter in parameters if parameter in candidates})
                call_count += 1
    assert call_count >= 3


@pytest.mark.parametrize("dimension", [2, 16])
@pytest.mark.parametrize("view_call", sorted(VIEW_CALLS, key=repr), ids=repr)
def test_no_kernel_is_loaded_after_a_view_is_opened(loaded_kernels, tmp_path, view_call, dimension):
    points = np.random.default_rng(0).random((900, dimension))
    options = {"eps": 0.06 if dimension == 2 else 0.9, "window": 600}
    engine = incluster.Engine(**options)
    view = engine.open_view(*view_call)
    assert loaded_kernels
    loaded_kernels.clear()
    engine.insert_many(points[:5])
    view.refresh()
    engine.insert_many(points[5:800])
    for point in points[800:804]:
        call_all_reads(view, engine.insert(point), point)
        engine.remove(engine.keys()[300])
    with contextlib.suppress(ZeroDivisionError), engine.transaction():
        engine.insert_many(points[804:])
        raise ZeroDivisionError
    pickle.loads(pickle.dumps(view)).refresh()
    engine.backup(tmp_path / "backup.db")
    with incluster.Engine.open(tmp_path / "backup.db") as reopened:
        reopened.open_view(*view_call).refresh()
        reopened.insert(points[-1])
    assert [kernel.name for kernel in loaded_kernels] == []


@pytest.mark.parametrize(
    ("metric", "eps", "points", "point_format"),
    [
        ("cosine", 0.5, scipy.sparse.eye_array(20, 50_000, format="csr"), "sparse"),
        ("bit_hamming", 1, np.arange(20, dtype=np.uint64), "bits"),
    ],
    ids=["sparse", "bits"],
)
def test_first_points_load_no_index_kernel_after_a_view_is_opened(loaded_kernels, metric, eps, points, point_format):
    engine = incluster.Engine(eps, metric=metric)
    view = engine.components()
    loaded_kernels.clear()
    engine.insert_many(points)
    engine.remove(engine.keys()[0])
    assert (len(view.labels()), engine.store.point_format) == (19, point_format)
    assert [kernel.name for kernel in loaded_kernels] == []


def test_view_of_dense_points_loads_no_sparse_index_kernel(loaded_kernels):
    engine = incluster.Engine(1.0)
    engine.insert([0.0, 0.0])
    engine.components()
    assert [kernel.name for kernel in loaded_kernels if "inverted_index" in kernel.name] == []


@pytest.mark.parametrize(
    ("view_call", "unreachable_package"),
    [(("components",), "agglomerative.bulk"), (("linkage", "ward"), "boruvka"), (("linkage",), "homology")],
)
def test_view_does_not_load_other_algorithms(loaded_kernels, view_call, unreachable_package):
    incluster.Engine(1.0).open_view(*view_call)
    assert [kernel.name for kernel in loaded_kernels if unreachable_package in kernel.name] == []


def test_one_call_function_and_batch_command_load_only_what_they_call(loaded_kernels, tmp_path):
    points = np.random.default_rng(0).random((50, 2))
    np.save(tmp_path / "points.npy", points)
    command = ["run", str(tmp_path / "points.npy"), "--eps", "0.1"]
    incluster.linkage(points, "ward")
    incluster.farthest_first(points, 3)
    assert cli.main(command) == 0
    assert not any("quantiz" in kernel.name or "roll_back" in kernel.name for kernel in loaded_kernels)
    assert cli.main([*command, "--events"]) == 0
    assert any("roll_back" in kernel.name for kernel in loaded_kernels)
