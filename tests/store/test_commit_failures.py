"""A write that raises `MemoryError` changes nothing, and a signal leaves no lock held."""

import dis
import itertools
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import CodeType

import numba
import numpy as np
import pytest

from incluster import Engine
from tests.durability.support import get_persistent_state
from tests.interrupts import SOURCE_DIRECTORY, interrupt_at_line

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="only a compiled kernel is atomic")


def is_allocating(frame):
    """Return False if `frame` only sequences a commit's steps, or calls subscribers, whose errors propagate."""
    module_name = frame.f_globals["__name__"].split(".")[-1]
    is_sequencing = module_name in ("session", "transaction", "locks", "database", "sqlite_errors", "jit")
    return not is_sequencing and frame.f_code.co_name != "dispatch_events"


@pytest.mark.parametrize("is_durable", [False, True])
@pytest.mark.parametrize("in_transaction", [False, True])
def test_memory_error_at_any_line_raises_only_if_nothing_changed(tmp_path, is_durable, in_transaction):
    def upsert_cut_vertex():
        with engine.transaction() if in_transaction else nullcontext():
            engine.upsert(11, "bridge")
        completion_flags.append(True)

    engine = Engine.open(tmp_path / "a.db", eps=1.5) if is_durable else Engine(1.5)
    components, tree, received_events = engine.components(), engine.linkage(), []
    raised_count = suppressed_count = uninjected_count = 0
    engine.components("complete")
    components.subscribe(received_events.append)
    engine.insert_many([0, 2, 10, 12])
    for line_index in itertools.count():
        engine.upsert(1, "bridge")
        tree.refresh()
        before, completion_flags = get_persistent_state(engine), []
        was_injected = interrupt_at_line(line_index, upsert_cut_vertex, MemoryError, is_allocating)
        if completion_flags:
            assert (engine["bridge"].item(), components.count) == (11, 3)
        elif get_persistent_state(engine) != before:
            pytest.fail(f"the write raised at line {line_index}, but changed the engine")
        raised_count += not completion_flags
        if is_durable:
            with Engine.open(tmp_path / "a.db", read_only=True) as reader:
                assert get_persistent_state(reader) == get_persistent_state(engine)
        suppressed_count += was_injected and bool(completion_flags)
        uninjected_count += not was_injected  # The number of lines varies from write to write.
        if uninjected_count == 20:
            break
    assert raised_count > 100
    assert suppressed_count > 5
    engine.insert(100)
    assert received_events == components.events()
    engine.verify()
    engine.close()


BULK_INSERT_UNDER_LIMITS = """
import resource, numpy as np, incluster
points = np.random.default_rng(0).random((100_000, 2))
def create_engine():
    engine = incluster.Engine(0.001, threads=1)
    engine.insert_many(points[:1000])
    return engine, engine.components()
engine, components = create_engine()
try:
    with engine.transaction():
        engine.insert_many(points[1000:5000]), 1 / 0
except ZeroDivisionError:
    engine.insert_many(points[1000:5000])
limits = resource.getrlimit(resource.RLIMIT_AS)
for megabytes in 10, 20, 30, 40, 400:
    engine, components = create_engine()
    before = components.labels().tolist(), components.events()
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, limits[1]))
    try:
        engine.insert_many(points[1000:])
        outcome = "returned"
    except MemoryError:
        outcome = "raised"
    resource.setrlimit(resource.RLIMIT_AS, limits)
    print(outcome, len(engine), (components.labels().tolist(), components.events()) == before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_bulk_insert_under_an_address_space_limit_is_atomic():
    result = subprocess.run([sys.executable, "-c", BULK_INSERT_UNDER_LIMITS], capture_output=True, text=True)
    assert set(result.stdout.splitlines()) == {"raised 1000 True", "returned 100000 False"}, result.stderr


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_real_signals_leave_no_lock_held():
    engine = Engine(1.5, window=20)
    components, session = engine.components(), engine._session
    components.subscribe(lambda event: None)

    def run_step(x):
        components.label(engine.insert(x)), len(engine)
        with engine.locked(), engine.transaction():
            engine.insert(x + 1)

    for x in range(100):
        run_step(x)
    with pytest.raises(ZeroDivisionError), engine.transaction():
        engine.insert(0), 1 / 0
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(2e-5, 4e-4, 3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for x in range(1000):
                    run_step(x % 40)
            except KeyboardInterrupt:
                pass
            assert len(engine) == 20
            assert not session.lock.locked()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    engine.verify()


def iterate_code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def has_unprotected_jump(code):
    """Return whether a backward jump lies outside the exception table although its target lies inside."""
    entries = dis.Bytecode(code).exception_entries

    def is_protected(offset):
        return any(entry.start <= offset < entry.end for entry in entries)

    jumps = [instruction for instruction in dis.get_instructions(code) if instruction.opname == "JUMP_BACKWARD"]
    return any(is_protected(jump.jump_target) and not is_protected(jump.offset) for jump in jumps)


def test_no_loop_can_skip_the_release_of_a_lock():
    modules = [compile(path.read_bytes(), path, "exec") for path in Path(SOURCE_DIRECTORY).rglob("*.py")]
    locking_functions = [
        code
        for module in modules
        for code in iterate_code_objects(module)
        if {"lock", "_write_guard", "_dispatch_guard"} & set(code.co_names)
    ]
    assert len(locking_functions) > 10
    assert [code.co_qualname for code in locking_functions if has_unprotected_jump(code)] == []
