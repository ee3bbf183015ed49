"""Exact streaming clustering: after any insertions and removals, every result equals batch recomputation."""

import lazy_loader

from incluster.pickle_format_1 import register_former_modules as _register_former_modules

__version__ = "0.1.0"

# Names load on first use, so that `incluster --help` does not import Numba. `__init__.pyi` lists them.
__getattr__, __dir__, _exported_names = lazy_loader.attach_stub(__name__, __file__)
_MODULES_REQUIRING_EXTRAS = "distributed", "plot", "river", "sklearn", "testing", "topics"
__all__ = [name for name in _exported_names if name not in _MODULES_REQUIRING_EXTRAS]

_register_former_modules()
