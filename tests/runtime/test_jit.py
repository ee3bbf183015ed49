import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from incluster.runtime.arrays import Float64Array, Float64Array2D, FloatVector, Int32Array
from incluster.runtime.compiler.python_calls import expose_to_kernels
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import check_argument, pass_by_value, to_numba_type

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


class Interval(NamedTuple):
    start: int
    length: float


class Table(NamedTuple):
    is_enabled: bool
    interval: Interval
    values: Float64Array2D


@pass_by_value
class Window(NamedTuple):
    table: Table
    rows: Int32Array


@kernel
def swap_corners(window: Window) -> None:
    values, row = window.table.values, window.rows[0]
    values[row, -1], values[-1, np.uint64(0)] = values[-1, 0], values[row, -1]


@kernel(nogil=True)
def read_table(table: Table, rows: Int32Array) -> Interval:
    is_enabled, (start, length), _ = table
    swap_corners(window=Window(table, rows[1:]))
    return Interval(start + is_enabled, length + table[2][0, 2])


def test_nested_tuples_and_negative_indices():
    values = np.arange(6.0).reshape(2, 3)
    assert read_table(Table(True, Interval(4, 0.5), values), np.array([9, 0], np.int32)) == Interval(5, 3.5)
    assert values.tolist() == [[0, 1, 3], [2, 4, 5]]


@kernel
def get_first(values: FloatVector) -> float:
    if len(values) == 0:
        raise ValueError("values is empty")
    return values[0]


@kernel
def halve_first(values: Float64Array) -> int:
    return get_first(values) / 2


def test_return_annotation_converts_the_result():
    assert repr(halve_first(np.array([5.0]))) == "2"


def test_exception_propagates_through_a_caller():
    with pytest.raises(ValueError, match="values is empty"):
        halve_first(np.zeros(0))


def test_python_cannot_call_a_kernel_with_several_signatures():
    with pytest.raises(TypeError, match="get_first has several signatures"):
        get_first(np.zeros(1))


@pytest.mark.parametrize("arguments", [(), (np.zeros(1), 1), ([1.0],), (np.zeros(1, np.float32),)])
def test_wrong_arguments_raise(arguments):
    with pytest.raises((TypeError, ValueError), match=r"argument"):
        halve_first(*arguments)


@pytest.mark.parametrize("values", [np.zeros((2, 2), np.int64), np.zeros(2), np.zeros((2, 4))[:, ::2]])
def test_bounds_check_mode_finds_a_nested_array_of_another_type(values):
    check_argument("table", to_numba_type(Table), Table(True, Interval(0, 0), np.zeros((2, 2))))
    with pytest.raises(TypeError, match=r"table\[2\] must have the type"):
        check_argument("table", to_numba_type(Table), Table(True, Interval(0, 0), values))


def test_kernel_that_constructs_a_tuple_reference_gets_a_hint():
    @kernel
    def construct_table(values: Float64Array2D, rows: Int32Array) -> None:
        read_table(Table(True, Interval(0, 0.0), values), rows)

    with pytest.raises(numba.TypingError, match="mark it @pass_by_value"):
        construct_table(np.zeros((1, 3)), np.zeros(2, np.int32))


def fill_reciprocal(divisor, out):
    out[:] = 1 / divisor


expose_to_kernels(fill_reciprocal)


@kernel(allocates=True)
def fill_tail(divisor: int, out: Float64Array) -> None:
    fill_reciprocal(divisor, out[1:])


def test_kernel_calls_python_and_leaks_no_reference():
    out = np.zeros(3)
    fill_tail(4, out)
    reference_counts = sys.getrefcount(out), sys.getrefcount(fill_reciprocal)
    with pytest.raises(ZeroDivisionError):
        fill_tail(0, out)
    fill_tail(2, out)
    assert out.tolist() == [0, 0.5, 0.5]
    assert reference_counts == (sys.getrefcount(out), sys.getrefcount(fill_reciprocal))


def test_traceback_of_a_python_call_keeps_no_borrowed_array():
    """An error reporter that formats the locals would read the array's memory after it has been freed."""
    with pytest.raises(ZeroDivisionError) as exception_info:
        fill_tail(0, np.zeros(3))
    callback_entry = exception_info.traceback[-1]
    assert callback_entry.name == "fill_reciprocal"
    assert "out" not in callback_entry.locals
    assert not any(entry.locals.get("arguments") for entry in exception_info.traceback[-2:])


@pytest.mark.parametrize(("parameters", "expected"), [("b: int = 1, a: int = 3", 4), ("a: int = 3, b: int = 2", 3)])
def test_edit_of_the_parameter_order_or_defaults_of_a_callee_recompiles_its_caller(project, parameters, expected):
    caller_path = project.directory / "caller.py"
    caller_path.write_text(caller_path.read_text().replace("get_value()", "get_value(a=5)"))
    for declaration, value in ("a: int = 3, b: int = 1", 4), (parameters, expected):
        source = project.format_callee("a - b").replace("()", f"({declaration})")
        (project.directory / "callee.py").write_text(source)
        assert project.call_kernel() == (value, True)


def test_only_an_edit_that_changes_a_kernel_invalidates_the_cache(project):
    assert project.call_kernel() == (1, True)
    project.write_callee(1, header="# A comment.\nUNUSED = 5\n")
    assert project.call_kernel() == (1, False)
    project.write_callee(2)
    assert project.call_kernel() == (2, True)
    assert len([path for path in project.list_entries() if "forward_value.bitcode" in str(path)]) == 1


@pytest.mark.parametrize("is_during_import", [False, True])
def test_process_started_before_an_upgrade_caches_under_the_old_digest(project, is_during_import):
    upgrade = f"__import__('pathlib').Path('callee.py').write_text({project.format_callee(2)!r})\n"
    if is_during_import:
        project.write_callee(1, header=upgrade)
    assert project.call_kernel(f"import incluster.caller\n{upgrade}") == (1, True)
    assert project.call_kernel() == (2, True)


def test_upgrade_of_a_module_without_kernels_is_not_cached_as_current(project):
    (project.directory / "table.py").write_text("VALUES = (1,)")
    project.write_callee("table.VALUES[0]", header="from incluster import table\n")
    upgrade = "pathlib.Path('table.py').write_text('VALUES = (2,)')"
    assert project.call_kernel(f"import incluster.caller\n{upgrade}") == (1, True)
    assert project.call_kernel() == (2, True)


@pytest.mark.parametrize("setup", ["sys.stderr.close()", "sys.stderr = types.SimpleNamespace(write=len, flush=int)"])
def test_kernel_compiles_if_stderr_is_closed_or_has_no_isatty(project, setup):
    progress_bar = "from incluster import compilation; compilation._create_progress_bar().update(1)"
    assert project.call_kernel(f"import types, incluster.caller; {setup}; {progress_bar}") == (1, True)


INTERRUPT_FIRST_CALL = """
    from incluster import caller

    def interrupt_once(frame, event, _):
        if event == "call" and frame.f_code.co_name == {function_name!r}:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)
            print("deferred")

    sys.setprofile(interrupt_once)
    try:
        caller.forward_value()
    except KeyboardInterrupt:
        print("interrupted", len(list(pathlib.Path("cache").rglob("*.entry/*"))))
    print(caller.forward_value(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


def test_sigint_is_deferred_while_a_kernel_loads(project):
    output = project.run_script(INTERRUPT_FIRST_CALL.format(function_name="add_object_file"))
    assert output == ["deferred", "interrupted", "1", "1", "True"]


@pytest.mark.parametrize("function_name", ["type_inference_stage", "lower_normal_function"])
def test_sigint_stops_a_compilation_and_the_next_call_compiles(project, function_name):
    output = project.run_script(INTERRUPT_FIRST_CALL.format(function_name=function_name))
    assert output == ["deferred", "interrupted", "0", "1", "True"]
