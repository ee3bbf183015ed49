"""Detection of a terminal, on which progress may be shown."""

import sys


def is_stderr_terminal() -> bool:
    """A service may close `sys.stderr`, or replace it with None or a logging adapter that has no `isatty`."""
    try:
        return sys.stderr.isatty()
    except AttributeError, ValueError:
        return False
