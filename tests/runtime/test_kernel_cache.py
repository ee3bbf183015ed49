import os
import shutil
import time

import pytest

from incluster.runtime import kernel_cache

# Root ignores permissions. The imports come first, since another user may be unable to read the environment.
DROP_PRIVILEGES = """
    import incluster.caller
    if os.geteuid() == 0:
        os.setuid(65534)
"""


def test_read_only_cache_is_used_by_a_user_who_is_not_root(project):
    assert project.call_kernel("os.umask(0o022)") == (1, True)
    paths = [project.cache_directory, *project.cache_directory.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & 0o555)
    # The user cannot traverse the parents of pytest's directory, so the cache is opened through the working directory.
    project.directory.chmod(0o555)
    try:
        assert project.call_kernel(DROP_PRIVILEGES, NUMBA_CACHE_DIR="/proc/self/cwd/cache") == (1, False)
    finally:
        for path in [project.directory, *paths]:
            path.chmod(0o755)


def test_user_directory_is_the_fallback_and_none_is_required(project):
    project.cache_directory.touch()  # Even root cannot create a directory at the path of a file.
    assert project.call_kernel(XDG_CACHE_HOME=str(project.cache_directory)) == (1, True)
    assert project.call_kernel() == (1, True)
    assert project.call_kernel() == (1, False)


def test_code_for_another_cpu_is_never_loaded(project):
    assert project.call_kernel(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == (1, True)
    [generic_directory] = project.cache_directory.iterdir()
    assert project.call_kernel() == (1, True)
    [host_directory] = {*project.cache_directory.iterdir()} - {generic_directory}
    shutil.copytree(generic_directory, host_directory, dirs_exist_ok=True)
    assert project.call_kernel() == (1, True)
    assert project.call_kernel(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == (1, False)


def test_empty_and_damaged_entries_are_replaced(project):
    project.call_kernel()
    for index, path in enumerate(project.list_entries()):
        content = path.read_bytes()
        path.write_bytes([b"", content[:-9], content[:99] + bytes([content[99] ^ 1]) + content[100:]][index % 3])
    assert project.call_kernel() == (1, True)
    assert project.call_kernel() == (1, False)


def test_failed_write_is_no_error_and_leaves_no_file(project):
    setup = """
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert project.call_kernel(setup) == (1, True)
    assert project.list_entries() == []


def test_concurrent_processes_leave_a_valid_cache(project):
    script = """
        from incluster import caller
        from incluster.runtime import kernel_cache
        print(caller.forward_value())
        for _ in range(200):
            kernel_cache.write_entry("contended", "digest", bytes(100_000))
            assert kernel_cache.read_entry("contended", "digest") == bytes(100_000)
    """
    processes = [project.start_script(script) for _ in range(2)]
    assert [project.read_output(process) for process in processes] == [["1"], ["1"]]
    assert project.call_kernel() == (1, False)
    assert not [path for path in project.list_entries() if path.suffix]


@pytest.mark.parametrize(("age_hours", "is_kept"), [(23, True), (25, False)])
def test_write_removes_the_stale_versions_of_its_entry(tmp_path, monkeypatch, age_hours, is_kept):
    monkeypatch.setattr(kernel_cache, "list_cache_directories", lambda: [tmp_path])
    monkeypatch.setattr(kernel_cache, "used_directories", set())
    for name in "edited", "unchanged":
        kernel_cache.write_entry(name, "old", 1)
        os.utime(tmp_path / name / "old", (0, time.time() - 3600 * age_hours))
    kernel_cache.write_entry("edited", "new", 2)
    assert (kernel_cache.read_entry("edited", "new"), kernel_cache.read_entry("unchanged", "old")) == (2, 1)
    assert (tmp_path / "edited" / "old").exists() == is_kept
