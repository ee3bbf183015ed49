"""Callbacks from kernels to Python metrics, so that each algorithm is written once for all metrics."""

from typing import Protocol
from weakref import WeakValueDictionary

from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.runtime.compiler.python_calls import expose_to_kernels
from incluster.runtime.jit import kernel


class DistanceProvider(Protocol):
    def compute_site_distances(self, site: int, others: Int32Array) -> Float64Array: ...


_providers: WeakValueDictionary[int, DistanceProvider] = WeakValueDictionary()


def register_provider(provider: DistanceProvider) -> int:
    """Return a handle by which kernels can call `provider`. The registry holds only a weak reference."""
    _providers[id(provider)] = provider
    return id(provider)


def _call_provider(handle: int, site: int, others: Int32Array, out: Float64Array) -> None:
    out[: len(others)] = _providers[handle].compute_site_distances(site, others)


expose_to_kernels(_call_provider)


@kernel(allocates=True)
def request_distances(handle: int, site: int, others: Int32Array, out: Float64Array) -> None:
    """Call the provider of `handle`. Its exceptions propagate through the calling kernels."""
    _call_provider(handle, site, others, out)
