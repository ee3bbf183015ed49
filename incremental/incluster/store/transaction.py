"""A context manager that `KeyboardInterrupt` cannot leave open."""

import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any


class _InterruptSafeExit:
    """A descriptor for `__exit__` that handles an interrupt at the boundary of `__enter__` or `__exit__`.

    Neither method can clean up there. But a `with` statement holds the only reference to the `__exit__` that it looks
    up. If that is released before it has completed, a weak reference callback closes the context immediately.
    """

    def __get__(self, context: TransactionContext | None, _: type) -> Callable[..., None]:
        if context is None:
            return TransactionContext.exit_context
        bound_exit = partial(context.exit_context)
        if context.generator is None:
            context.exit_weakref = weakref.ref(bound_exit, lambda _: context.exit_context(GeneratorExit))
        return bound_exit


class TransactionContext:
    """Runs a generator up to its `yield` on entry. On exit it resumes it, or closes it if the block raised."""

    def __init__(self, generator_factory: Callable[[], Generator[None]]) -> None:
        self._generator_factory = generator_factory
        self.generator: Generator[None] | None = None
        self.exit_weakref: object = None

    def __enter__(self) -> None:
        self.generator = self._generator_factory()
        next(self.generator)

    def exit_context(self, error_type: type[BaseException] | None, *_: Any) -> None:
        if self.generator is not None:
            if error_type is None:
                next(self.generator, None)
            self.generator.close()
        self.generator = self.exit_weakref = None

    __exit__ = _InterruptSafeExit()
