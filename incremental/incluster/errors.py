"""The exceptions that incluster raises. A missing key or cluster id raises a plain `KeyError`."""


class InputError(ValueError):
    """An argument is invalid. Nothing was changed.

    Attributes:
        advice: How a caller of the Python API can avoid the error, or None. It ends the message.
        parameter: The name of the engine setting whose bound was exceeded, or None.
    """

    advice: str | None = None
    parameter: str | None = None

    def __init__(self, *args: object, advice: str | None = None, parameter: str | None = None) -> None:
        super().__init__(*args)
        if advice or parameter:  # Otherwise the class defaults apply, and a pickle stores neither.
            self.advice, self.parameter = advice, parameter

    def __str__(self) -> str:
        return super().__str__() + (f"; {self.advice}" if self.advice else "")


class DuplicateKeyError(InputError):
    """A key is already live, or occurs twice in a batch. In a batch, it is the `__cause__` of a `PointError`."""


class LimitError(InputError):
    """The request would exceed a documented limit. Nothing was changed."""


class StateError(RuntimeError):
    """The call is invalid in the current state: the engine or view is closed, or a write is in progress."""


class StorageError(OSError):
    """A file cannot be opened or written. Neither the file nor the engine was changed."""


class FormatError(StorageError, InputError):
    """A file is corrupt, has a newer format, or was not written by incluster. It was not changed."""


class VerificationError(AssertionError):
    """An incremental result differs from batch recomputation."""


class PointError(InputError):
    """One point of a batch is invalid.

    Attributes:
        row: The zero-based index of the point in the batch.
        cause: The reason, without the row number.
    """

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"
