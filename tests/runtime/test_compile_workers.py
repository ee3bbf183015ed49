import os
import time
from functools import partial

import pytest

from incluster.runtime import compile_workers
from incluster.runtime.compile_workers import CompilerPool

# The script has no `__main__` guard. The calling process waits, so that the worker receives the tasks.
COMPILE_IN_WORKER = """
    import threading, time
    from incluster.runtime import compile_workers, jit, kernel_loader
    from incluster.runtime.float_ops import fast_max, fast_min

    def take_batch(pool, take_batch=compile_workers.CompilerPool._take_batch):
        is_worker_ready.set()
        return take_batch(pool)

    def run_task(task, run_task=compile_workers._run_task):
        local_tasks.append(task)
        is_worker_ready.wait(60)
        time.sleep(0.1)
        return run_task(task)

    is_worker_ready, local_tasks = threading.Event(), []
    compile_workers.CompilerPool._take_batch, compile_workers._run_task = take_batch, run_task
    kernel_loader._WORK_PER_WORKER = 1
    print("started")
    thread = threading.Thread(target=jit.load_kernels, args=([fast_max, fast_min], 2))
    thread.start()
    is_worker_ready.wait(60)
    {while_compiling}
    thread.join()
    print(fast_max(1, 2), fast_min(1, 2), len(local_tasks) < 4, threading.active_count())
    try:
        os.wait()
    except ChildProcessError:
        print("no-children")
"""
FORK = """import warnings; warnings.simplefilter("ignore")
    if (child := os.fork()) == 0:
        from incluster.caller import forward_value
        os._exit(forward_value())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1"""


def test_worker_compiles_for_a_thread_while_another_forks_and_no_cache_is_writable(project):
    project.cache_directory.touch()
    script = COMPILE_IN_WORKER.format(while_compiling=FORK)
    output = project.run_script(script, XDG_CACHE_HOME=str(project.cache_directory))
    assert output == ["started", "2.0", "1.0", "True", "1", "no-children"]


def test_kernel_whose_source_has_changed_is_refused_by_a_worker(project):
    script = """
        import importlib, pickle
        from incluster import callee
        pickled = pickle.dumps(callee.get_value)
        assert pickle.loads(pickled) is callee.get_value
        pathlib.Path("callee.py").write_text(pathlib.Path("callee.py").read_text().replace("1", "22"))
        importlib.reload(callee)
        from incluster.runtime.compile_workers import _try_task
        print(_try_task(pickled), _try_task(pickle.dumps(callee.get_value)))
    """
    assert project.run_script(script) == ["None", "22"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return True


def test_tasks_of_a_worker_that_dies_run_in_the_caller():
    crash_in_worker = partial(eval, f"(os := __import__('os')).getpid() == {os.getpid()} or os._exit(1)", {})
    with CompilerPool() as pool:
        pool.start_workers(1)
        [process] = pool._processes
        tasks = {"wait": lambda: wait_until(lambda: process.poll() is not None), "crash": crash_in_worker}
        assert dict(pool.run_tasks(tasks)) == {"wait": True, "crash": True}
    assert process.returncode == 1


def test_write_to_a_dead_worker_does_not_kill_a_caller_with_the_default_sigpipe_action(project):
    script = """
        from incluster.runtime.compile_workers import CompilerPool

        def kill_worker_and_take_batch(pool):
            pool._processes[0].kill()
            pool._processes[0].wait()
            return {"key": os.getpid}

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        CompilerPool._take_batch = kill_worker_and_take_batch
        with CompilerPool() as pool:
            pool.start_workers(1)
            print(pool._results.get(timeout=120)[0])
    """
    assert project.run_script(script) == ["key"]


def test_exception_in_a_task_ends_the_workers():
    with pytest.raises(ZeroDivisionError), CompilerPool() as pool:  # noqa: PT012
        pool.start_workers(1)
        dict(pool.run_tasks({"divide": partial(divmod, 1, 0)}))
    assert pool._processes[0].returncode is not None


@pytest.mark.parametrize("executable", ["", "/no/such/python"])
def test_tasks_run_in_the_caller_if_no_worker_can_start(monkeypatch, executable):
    monkeypatch.setattr(compile_workers.sys, "executable", executable)
    with CompilerPool() as pool:
        pool.start_workers(2)
        assert dict(pool.run_tasks({1: os.getpid, 2: os.getpid})) == {1: os.getpid(), 2: os.getpid()}
