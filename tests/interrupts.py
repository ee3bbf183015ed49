"""Fault injection at a chosen source line."""

import gc
import itertools
import linecache
import sys
from pathlib import Path

import incluster

SOURCE_DIRECTORY = str(Path(incluster.__file__).parent)


def interrupt_at_line(count, call, error_type=KeyboardInterrupt, is_eligible=lambda frame: True):
    """Raise `error_type` before the `count`-th eligible incluster line of `call`. Return whether it was reached."""
    line_counter, injected_errors = itertools.count(), []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(SOURCE_DIRECTORY) or not is_eligible(frame):
            return None
        # Python checks for signals on entering a function or a loop, and after a call; never on leaving a `with`.
        source_line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
        is_with_exit = (frame, frame.f_lineno) in visited_lines and source_line.startswith("with ")
        visited_lines.add((frame, frame.f_lineno))
        if event == "line" and not is_with_exit and next(line_counter) == count:
            injected_errors.append(error_type)
            raise error_type
        return trace

    visited_lines = set()
    gc.disable()  # A collection would run the finalizers of earlier engines, which are not part of `call`.
    sys.settrace(trace)
    try:
        call()
    except error_type:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    return error_type is MemoryError and bool(injected_errors)  # A completed commit suppresses it.
